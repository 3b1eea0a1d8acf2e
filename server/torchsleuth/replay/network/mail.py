"""Accepts a replay's e-mail, and delivers none of it."""

from __future__ import annotations

import socket
from collections.abc import Callable

PORTS = (25, 465, 587, 2525)
_REPLIES = {
    b"EHLO": b"250-torchsleuth\r\n250-STARTTLS\r\n250 AUTH PLAIN",
    b"AUTH": b"235 Accepted",
    b"DATA": b"354 Go on",
    b"STARTTLS": b"220 Go on",
    b"QUIT": b"221 Bye",
}


def take_mail(client: socket.socket, secure: Callable[[socket.socket], socket.socket]) -> None:
    """Speaks SMTP. A client of any other protocol fails on the greeting, or ignores it."""
    client.sendall(b"220 torchsleuth\r\n")
    if _converse(client) == b"STARTTLS":
        with secure(client) as secured:
            _converse(secured)


def _converse(client: socket.socket) -> bytes:
    """Answers SMTP commands until STARTTLS, QUIT or the end, and returns the last one."""
    command = b""
    with client.makefile("rb") as stream:
        while command not in (b"STARTTLS", b"QUIT") and (line := stream.readline(2**16)):
            if command == b"DATA" and line != b".\r\n":
                continue
            if not command and line[:4].upper() not in (b"EHLO", b"HELO"):
                break
            command = line.partition(b" ")[0].strip().upper() or b"NOOP"
            client.sendall(_REPLIES.get(command, b"250 OK") + b"\r\n")
    return command
