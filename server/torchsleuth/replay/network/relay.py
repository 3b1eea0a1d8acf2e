"""Serves one connection of a replay: passes a download on, and answers anything else itself."""

from __future__ import annotations

import io
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from torchsleuth.replay.network import mail
from torchsleuth.replay.network.answers import answer_to
from torchsleuth.replay.network.requests import REQUEST_LINE, Request, as_last
from torchsleuth.replay.network.tls import Tls

_TLS_HANDSHAKE = b"\x16"
# A client that says nothing for this long is waiting for a server that speaks first.
_SILENCE_SECONDS = 5.0
_MAIL_SILENCE_SECONDS = 1.0
_CHUNK = 2**16
_LARGEST_READ_BODY = 2**20


@dataclass(frozen=True)
class Relay:
    """Serves one address. `dial` connects to the real server, which reports call `place`."""

    host: str
    place: str
    dial: Callable[[], socket.socket]
    tls: Tls
    note: Callable[[str, str], None]

    def serve(self, client: socket.socket) -> None:
        with suppress(OSError, ValueError), client:
            first = self._opening(client, lambda: client.recv(1, socket.MSG_PEEK))
            if first == _TLS_HANDSHAKE:
                self._serve_secure(client)
            elif first:
                self._serve_plain(client)

    def _opening(self, client: socket.socket, read: Callable[[], bytes]) -> bytes:
        """Returns the client's first bytes. A client that stays silent is served as SMTP."""
        is_mail = self.place.endswith(tuple(f":{port}" for port in mail.PORTS))
        client.settimeout(_MAIL_SILENCE_SECONDS if is_mail else _SILENCE_SECONDS)
        with suppress(TimeoutError):
            opening = read()
            client.settimeout(None)
            return opening
        client.settimeout(None)
        self.note("connection", f"a connection to {self.place}")
        mail.take_mail(client, lambda plain: self.tls.accept_alone(plain, self.host))
        _hang_up(client)
        return b""

    def _serve_secure(self, client: socket.socket) -> None:
        secure, name, server = self.tls.accept(client, self.host, self.dial)
        place = self.place.replace(self.host, name)
        with secure, server:
            replace(self, place=place, dial=lambda: server)._serve_plain(secure)
            # Without TLS's close_notify, a response of unstated length counts as cut off.
            secure.settimeout(0)
            secure.unwrap()

    def _serve_plain(self, client: socket.socket) -> None:
        with client.makefile("rb") as stream:
            if not self._opening(client, lambda: stream.peek(1)):
                return
            request = _read_request(stream, client)
            if request is None:
                self.note("connection", f"a connection to {self.place}")
                _hang_up(client)
            elif request.method == "CONNECT":
                self._tunnel(request, client)
            elif request.only_fetches:
                self._fetch(request, stream, client)
            else:
                self._hold(request, stream, client)

    def _hold(self, request: Request, stream: io.BufferedReader, client: socket.socket) -> None:
        self.note("request", request.describe(self.place))
        is_read = request.length < _LARGEST_READ_BODY and not request.header("expect")
        client.sendall(answer_to(request, stream.read(request.length) if is_read else b""))
        _drain(client)

    def _tunnel(self, request: Request, client: socket.socket) -> None:
        """Serves a CONNECT to the user's proxy, applying the same rules inside the tunnel."""

        def dial() -> socket.socket:
            proxy = self.dial()
            proxy.sendall(request.head + b"\r\n")
            with proxy.makefile("rb", buffering=0) as stream:
                if _read_head(stream).split()[1:2] == [b"200"]:
                    return proxy
            proxy.close()
            raise ConnectionRefusedError

        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        host = request.target.rpartition(":")[0].strip("[]")
        replace(self, host=host, place=request.target, dial=dial).serve(client)

    def _fetch(self, request: Request, stream: io.BufferedReader, client: socket.socket) -> None:
        """Passes one request on and then closes, so that no unchecked request can follow it."""
        body = stream.read(request.length)
        while request.header("transfer-encoding") and not body.endswith(b"\r\n0\r\n\r\n"):
            if not (chunk := stream.read1()):
                return
            body += chunk
        with self.dial() as server, server.makefile("rb") as answer:
            server.sendall(as_last(request.head) + body)
            head = _read_head(answer)
            while head[9:10] == b"1":
                head = _read_head(answer)
            client.sendall(head and as_last(head))
            while chunk := answer.read1(_CHUNK):
                client.sendall(chunk)


def _read_request(stream: io.BufferedReader, client: socket.socket) -> Request | None:
    """Reads the head of an HTTP request. Returns None for any other protocol."""
    if not stream.peek(1)[:1].isupper():
        return None
    client.settimeout(_SILENCE_SECONDS)
    try:
        line = stream.readline(_CHUNK)
    except TimeoutError:
        return None
    finally:
        client.settimeout(None)
    if not (start := REQUEST_LINE.fullmatch(line)):
        return None
    return Request(start[1].decode(), start[2].decode("latin-1"), line + _read_head(stream))


def _read_head(stream: io.IOBase) -> bytes:
    """The lines before the next empty one."""
    head = b""
    while (line := stream.readline(_CHUNK)).strip():
        head += line
    return head


def _hang_up(client: socket.socket) -> None:
    """Closes our side only: a client awaiting a reply sees the end, and a sender carries on."""
    client.shutdown(socket.SHUT_WR)
    _drain(client)


def _drain(client: socket.socket) -> None:
    while client.recv(_CHUNK):
        pass
