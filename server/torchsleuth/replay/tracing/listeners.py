"""Tells from /proc who listens at an address on this machine."""

from __future__ import annotations

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

from torchsleuth.replay.process_tree import descendants

_LISTENING = {"tcp": b"0A", "udp": b"07"}
_ANY = ("0.0.0.0", "::")
MAPPED = "::ffff:"


class Listeners:
    """Tells which sockets, identified by inode, belong to the replay's processes."""

    def __init__(self) -> None:
        self._own: set[int] = set()

    def are_own(self, sockets: set[int]) -> bool:
        if not sockets <= self._own:
            self._own.update(inode for pid in descendants() for inode in _sockets_of(pid))
        return sockets <= self._own


def at_port(host: str, port: int) -> set[int]:
    for protocol, state in _LISTENING.items():
        found = set()
        for row in (*_table(protocol), *_table(protocol + "6")):
            address, _, number = row[1].partition(b":")
            is_on_port = row[3] == state and int(number, 16) == port
            if is_on_port and (host in _ANY or _host(address) in (host, *_ANY)):
                found.add(int(row[9]))
        if found:
            return found
    return set()


def at_abstract_name(name: bytes) -> set[int]:
    def spelled(text: bytes) -> bytes:
        return text.replace(b"\0", b"@").rstrip(b"@")

    wanted = spelled(name)
    named = (row for row in _table("unix") if spelled(b" ".join(row[7:])) == wanted)
    return {int(row[6]) for row in named} - {0}


def unix_type(thread: int, handle: int) -> int:
    inode = os.stat(f"/proc/{thread}/fd/{handle}").st_ino
    kinds = (int(row[4], 16) for row in _table("unix") if int(row[6]) == inode)
    return next(kinds, socket.SOCK_STREAM)


def _table(name: str) -> list[list[bytes]]:
    try:
        with open(f"/proc/net/{name}", "rb") as file:
            return [row for line in file.readlines()[1:] if len(row := line.split()) > 6]
    except FileNotFoundError:
        return []


def _host(digits: bytes) -> str:
    words = [int(digits[start : start + 8], 16) for start in range(0, len(digits), 8)]
    family = socket.AF_INET if len(words) == 1 else socket.AF_INET6
    return socket.inet_ntop(family, struct.pack(f"{len(words)}I", *words)).removeprefix(MAPPED)


def _sockets_of(pid: int) -> Iterator[int]:
    with suppress(OSError):
        for handle in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                if (link := os.readlink(f"/proc/{pid}/fd/{handle}")).startswith("socket:["):
                    yield int(link[len("socket:[") : -1])
