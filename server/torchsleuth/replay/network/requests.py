"""Reads the head of an HTTP request, and tells whether it only fetches something."""

from __future__ import annotations

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from torchsleuth.probe.protection.answers import MADE_UP_ID

REQUEST_LINE = re.compile(rb"([A-Z]+) (\S+) HTTP/1\.[01]\r?\n")
_READING = ("GET", "HEAD", "OPTIONS")
# POSTs that only read: git's fetch, and the Hugging Face hub's file listing.
_READING_POST = re.compile(r"/git-upload-pack$|/api/(?:models|datasets|spaces)/.+/paths-info/")
# Chat bots and monitors that act on a GET.
_ALERT = re.compile(
    r"[?&](?:text|message|msg|title|body|content|desp|chat_id)="
    r"|(?:^|[/.])(?:web)?hooks?(?:[/.?]|$)|hc-ping\.|cronitor\.|api\.day\.app"
    r"|/(?:ping|notify|alert|trigger|publish|heartbeat|send(?:Message)?)(?:[/?]|$)|\.send(?:\?|$)",
    re.IGNORECASE,
)
_FILE_NAME = re.compile(r"\.(?!send$)\w{1,12}$")
_HOP_HEADER = re.compile(rb"^(?:proxy-)?(?:connection|keep-alive):.*\n", re.IGNORECASE | re.M)
_WORD = re.compile(r"[a-zA-Z._-]{0,16}|v?[\d.]{1,4}")


def as_last(head: bytes) -> bytes:
    """Finishes the head of a request or response with `Connection: close`."""
    return _HOP_HEADER.sub(b"", head) + b"Connection: close\r\n\r\n"


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    head: bytes

    def header(self, name: str) -> str:
        found = re.search(rb"^%b:(.*)" % name.encode(), self.head, re.IGNORECASE | re.MULTILINE)
        return found[1].decode("latin-1").strip() if found else ""

    @property
    def path(self) -> str:
        return urlsplit(self.target).path

    @property
    def length(self) -> int:
        return int(self.header("content-length") or 0)

    @property
    def only_fetches(self) -> bool:
        if self.method == "POST":
            return bool(_READING_POST.search(self.path))
        is_file = _FILE_NAME.search(self.path)
        is_alert = not is_file and _ALERT.search(self.header("host") + self.target)
        is_socket = self.header("upgrade").lower() == "websocket"
        has_body = self.length or self.header("transfer-encoding")
        # The real server knows nothing of an id that was made up for a held-back request.
        is_made_up = MADE_UP_ID in self.target
        return self.method in _READING and not (has_body or is_alert or is_socket or is_made_up)

    def describe(self, place: str) -> str:
        """Describes the request, hiding all but plain words, as a webhook's path is a secret."""
        words = (word if _WORD.fullmatch(word) else "…" for word in self.path.split("/"))
        return f"{self.method} {self.header('host') or place}{'/'.join(words)}"
