"""Serves one connection of a replay: passes a download on, and answers anything else itself."""

from __future__ import annotations

import io
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from torchsleuth.replay.network.answers import answer_to
from torchsleuth.replay.network.requests import REQUEST_LINE, Request
from torchsleuth.replay.network.tls import Tls

_TLS_HANDSHAKE = b"\x16"
# A client that says nothing for this long is waiting for a server that speaks first.
_SILENCE_SECONDS = 5.0
_CHUNK = 2**16
_LARGEST_READ_BODY = 2**20


@dataclass(frozen=True)
class Relay:
    """`dial` connects to the real server at `host`, which a report calls `place`."""

    host: str
    place: str
    dial: Callable[[], socket.socket]
    tls: Tls
    note: Callable[[str, str], None]

    def serve(self, client: socket.socket) -> None:
        with suppress(OSError, ValueError), client:
            client.settimeout(_SILENCE_SECONDS)
            try:
                first = client.recv(1, socket.MSG_PEEK)
            except TimeoutError:
                self._refuse(client)
                return
            client.settimeout(None)
            if first == _TLS_HANDSHAKE:
                self._serve_secure(client)
            else:
                self._serve_plain(client)

    def _serve_secure(self, client: socket.socket) -> None:
        secure, name, server = self.tls.accept(client, self.host, self.dial)

        def dial() -> socket.socket:
            if server is None:
                raise ConnectionError
            return server

        with secure, server or secure:
            replace(self, place=self.place.replace(self.host, name), dial=dial)._serve_plain(secure)

    def _serve_plain(self, client: socket.socket) -> None:
        with client.makefile("rb") as stream:
            if not stream.peek(1):
                return
            request = _read_request(stream, client)
            if request is None:
                self._refuse(client)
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

    def _refuse(self, client: socket.socket) -> None:
        """One who waits for an answer sees the end at once; one who only sends can carry on."""
        self.note("connection", f"a connection to {self.place}")
        client.settimeout(None)
        client.shutdown(socket.SHUT_WR)
        _drain(client)

    def _tunnel(self, request: Request, client: socket.socket) -> None:
        """The user's own proxy is still the way out, and what goes through it is judged alike."""

        def dial() -> socket.socket:
            proxy = self.dial()
            proxy.sendall(request.head)
            reply = b""
            while not reply.endswith(b"\r\n\r\n") and (byte := proxy.recv(1)):
                reply += byte
            if reply.split()[1:2] != [b"200"]:
                proxy.close()
                raise ConnectionRefusedError
            return proxy

        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        host = request.target.rpartition(":")[0].strip("[]")
        replace(self, host=host, place=request.target, dial=dial).serve(client)

    def _fetch(self, request: Request, stream: io.BufferedReader, client: socket.socket) -> None:
        body = stream.read(request.length)
        while request.header("transfer-encoding") and not body.endswith(b"\r\n0\r\n\r\n"):
            if not (chunk := stream.read1()):
                return
            body += chunk
        with self.dial() as server:
            server.sendall(request.last_of_connection + body)
            while chunk := server.recv(_CHUNK):
                client.sendall(chunk)


def _read_request(stream: io.BufferedReader, client: socket.socket) -> Request | None:
    """None for any other protocol."""
    if not stream.peek(1)[:1].isupper():
        return None
    client.settimeout(_SILENCE_SECONDS)
    try:
        head = stream.readline(_CHUNK)
    except TimeoutError:
        return None
    client.settimeout(None)
    if not (start := REQUEST_LINE.fullmatch(head)):
        return None
    while (line := stream.readline(_CHUNK)).strip():
        head += line
    return Request(start[1].decode(), start[2].decode("latin-1"), head + b"\r\n")


def _drain(client: socket.socket) -> None:
    while client.recv(_CHUNK):
        pass
