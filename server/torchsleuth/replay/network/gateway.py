"""Opens a local socket in place of each outside address that a replay connects to."""

from __future__ import annotations

import errno
import json
import os
import secrets
import selectors
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from torchsleuth.probe.protection import journal
from torchsleuth.probe.protection.gateway import CARD, source_address
from torchsleuth.probe.protection.short_names import short_name
from torchsleuth.replay.network.relay import Relay
from torchsleuth.replay.network.tls import Tls

# The prefix of the gateway's Unix sockets in the scratch folder.
DOOR = "door-"
_DIAL_SECONDS = 30.0
_BACKLOG = 1024


class Gateway:
    """Serves the replay in `scratch` until it is closed. `allowed` addresses are left alone."""

    def __init__(self, scratch: str, allowed: Sequence[str] = ()) -> None:
        self._scratch, self._allowed = scratch, allowed
        self._note = partial(journal.note, scratch)
        self._tls = Tls(scratch)
        self._key = secrets.token_hex(16)
        self._routes: dict[object, Any] = {}
        self._is_closing = False
        self._selector = selectors.DefaultSelector()
        desk = socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG)
        self._selector.register(desk, selectors.EVENT_READ, self._admit)
        self._bell, ear = socket.socketpair()
        self._selector.register(ear, selectors.EVENT_READ, lambda _: None)
        card = {"port": desk.getsockname()[1], "key": self._key}
        Path(scratch, CARD).write_text(json.dumps(card))
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closing = True
        self._bell.close()
        self._thread.join()

    def _serve(self) -> None:
        with self._selector:
            while not self._is_closing:
                for key, _ in self._selector.select():
                    with suppress(OSError, ValueError, TypeError, LookupError):
                        key.data(key.fileobj)
            for key in list(self._selector.get_map().values()):
                key.fileobj.close()  # type: ignore[union-attr]

    def _admit(self, desk: socket.socket) -> None:
        # Do not read yet: the caller may be stopped until the tracer's own question is answered.
        self._selector.register(desk.accept()[0], selectors.EVENT_READ, self._answer)

    def _answer(self, line: socket.socket) -> None:
        self._selector.unregister(line)
        questions: dict[str, Callable[..., object]] = {
            "route": self._route,
            "route_path": self._route_path,
            "share_trust": self._tls.share_trust,
        }
        with line, line.makefile("rb") as stream:
            line.settimeout(_DIAL_SECONDS)
            key, name, *arguments = json.loads(stream.readline())
            if key == self._key:
                try:
                    answer = [0, questions[name](*arguments)]
                except OSError as error:
                    answer = [error.errno or errno.ENETUNREACH, None]
                line.sendall(json.dumps(answer).encode())

    def _route(self, host: str, port: int) -> tuple[str, int]:
        if (host, port) not in self._routes:
            is_allowed = any(_names(word, host, port) for word in self._allowed)
            self._routes[host, port] = (host, port) if is_allowed else self._stand_in(host, port)
        route: tuple[str, int] = self._routes[host, port]
        return route

    def _stand_in(self, host: str, port: int) -> tuple[str, int]:
        """Opens the local socket that stands in for an address.

        It is on the interface that leads to `host`, since programs learn their own address by
        connecting.
        """
        source, place = (
            source_address(host),
            f"[{host}]:{port}" if ":" in host else f"{host}:{port}",
        )
        stream, datagrams = _on_one_port(source)

        def dial() -> socket.socket:
            server = socket.create_connection((host, port), _DIAL_SECONDS)
            server.settimeout(None)
            return server

        self._listen(stream, Relay(host, place, dial, self._tls, self._note))
        self._swallow(datagrams, place)
        return source, stream.getsockname()[1]

    def _route_path(self, path: str, kind: int) -> str:
        def dial() -> socket.socket:
            server = socket.socket(socket.AF_UNIX, kind)
            server.connect(path)
            return server

        if path in self._allowed:
            return path
        if (path, kind) not in self._routes:
            door, place = socket.socket(socket.AF_UNIX, kind), path.rstrip("\0").replace("\0", "@")
            door.bind(os.path.join(short_name(self._scratch), f"{DOOR}{len(self._routes)}"))
            self._routes[path, kind] = door.getsockname()
            if kind == socket.SOCK_DGRAM:
                self._swallow(door, place)
            else:
                self._listen(door, Relay("localhost", place, dial, self._tls, self._note))
        return str(self._routes[path, kind])

    def _listen(self, door: socket.socket, relay: Relay) -> None:
        def accept(door: socket.socket) -> None:
            client, peer = door.accept()
            if isinstance(peer, tuple) and not _is_from_here(peer[0], door.getsockname()[0]):
                client.close()
            else:
                threading.Thread(target=relay.serve, args=(client,), daemon=True).start()

        door.listen(_BACKLOG)
        self._selector.register(door, selectors.EVENT_READ, accept)

    def _swallow(self, door: socket.socket, place: str) -> None:
        def receive(door: socket.socket) -> None:
            door.recv(2**16)
            self._note("datagram", f"a datagram to {place}")

        self._selector.register(door, selectors.EVENT_READ, receive)


def _is_from_here(peer: str, own: str) -> bool:
    return peer == own or peer.startswith("127.")


def _on_one_port(host: str) -> tuple[socket.socket, socket.socket]:
    """Opens TCP and UDP on one port, as the tracer cannot always tell which is in use."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    while True:
        stream = socket.create_server((host, 0), family=family)
        datagrams = socket.socket(family, socket.SOCK_DGRAM)
        try:
            datagrams.bind(stream.getsockname())
            return stream, datagrams
        except OSError as error:
            stream.close()
            datagrams.close()
            if error.errno != errno.EADDRINUSE:
                raise


def _names(word: str, host: str, port: int) -> bool:
    """Whether `word`, such as `db.internal:5432`, resolves to this host and port."""
    name, _, number = word.rpartition(":")
    try:
        found = socket.getaddrinfo(name.strip("[]"), port) if number == str(port) else []
    except OSError:
        return False
    return any(address[0] == host for *_, address in found)
