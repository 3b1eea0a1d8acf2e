"""Decrypts a replay's TLS connections, to tell a download from an upload.

The program is shown a certificate that it trusts only if the real server's was valid, so it accepts
or refuses the connection as it would have.
"""

from __future__ import annotations

import socket
import ssl
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

from torchsleuth.replay.network.certificates import Authority

# curl reads its authorities only after it has greeted the server.
_LATE_TRUST_SECONDS = 2.0


class Tls:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._lock = threading.Condition()
        self._unloaded: set[str] = set()
        self._shown: dict[tuple[str, bool], ssl.SSLContext] = {}

    @cached_property
    def _authority(self) -> Authority:
        return Authority()

    @cached_property
    def _verifying(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_default_certs()
        return context

    def share_trust(self, certificates: Iterable[str]) -> str:
        with self._lock:
            self._unloaded.update(certificates)
            self._lock.notify_all()
            return self._authority.certificate

    def accept(
        self, client: socket.socket, host: str, dial: Callable[[], socket.socket]
    ) -> tuple[ssl.SSLSocket, str, ssl.SSLSocket]:
        """Returns the client's TLS socket, the host that it asked for, and the server's socket."""
        servers: list[ssl.SSLSocket] = []

        def on_name(greeted: Any, name: str | None, _: object) -> int | None:
            nonlocal host
            host = name or host
            try:
                verified = self._verified(host, dial)
                servers.append(verified or _credulous().wrap_socket(dial(), server_hostname=host))
                greeted.context = self._showing(host, is_trusted=verified is not None)
            except OSError:
                return ssl.ALERT_DESCRIPTION_HANDSHAKE_FAILURE
            return None

        greeter = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        greeter.sni_callback = on_name
        try:
            return greeter.wrap_socket(client, server_side=True), host, servers.pop()
        finally:
            for unused in servers:
                unused.close()

    def accept_alone(self, client: socket.socket, host: str) -> ssl.SSLSocket:
        """Completes a client's handshake without contacting its real server."""
        greeter = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        greeter.sni_callback = lambda greeted, name, _: setattr(
            greeted, "context", self._showing(name or host, is_trusted=True)
        )
        return greeter.wrap_socket(client, server_side=True)

    def _verified(self, host: str, dial: Callable[[], socket.socket]) -> ssl.SSLSocket | None:
        while True:
            with suppress(ssl.SSLCertVerificationError):
                return self._trusting().wrap_socket(dial(), server_hostname=host)
            with self._lock:
                patience = 0 if (host, False) in self._shown else _LATE_TRUST_SECONDS
                if not self._lock.wait_for(lambda: self._unloaded, patience):
                    return None

    def _trusting(self) -> ssl.SSLContext:
        with self._lock:
            while self._unloaded:
                with suppress(ssl.SSLError, TypeError):
                    self._verifying.load_verify_locations(cadata=self._unloaded.pop())
            return self._verifying

    def _showing(self, host: str, is_trusted: bool) -> ssl.SSLContext:
        with self._lock:
            if (host, is_trusted) not in self._shown:
                handle, path = tempfile.mkstemp(dir=self._folder)
                with open(handle, "w", encoding="ascii") as file:
                    file.write((self._authority if is_trusted else Authority()).issue(host))
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(path)
                self._shown[host, is_trusted] = context
            return self._shown[host, is_trusted]


def _credulous() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
