"""How a replay's processes ask the server's gateway where a connection is to go."""

from __future__ import annotations

import _socket
import json
import os
import re
from typing import Any

CARD = "gateway.json"
CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)
_DNS_PORT = 53
# Name and user look-ups, the GPU's own services, and the display.
_SYSTEM_SOCKET = re.compile(
    r"/(?:var/)?run/(?:nscd|systemd/(?:resolve|userdb)|nvidia[^/]*|mDNSResponder)(?:/|$)"
    r"|/var/lib/sss/pipes/|\0?/tmp/(?:\.X11-unix|nvidia-mps)/|\0(?:cuda|nvidia)|.*/wayland-\d+$"
)


def source_address(host: str) -> str:
    """This machine's address on the way to `host`. Nothing is sent to find it."""
    probe = _socket.socket(_socket.AF_INET6 if ":" in host else _socket.AF_INET, _socket.SOCK_DGRAM)
    try:
        probe.connect((host, 1))
        return str(probe.getsockname()[0])
    finally:
        probe.close()


def is_local(host: str) -> bool:
    """Link-local addresses count as local, since they cannot be routed without an interface."""
    return (
        host.startswith(("127.", "fe80:"))
        or host in ("0.0.0.0", "::")
        or source_address(host) == host
    )


class Gateway:
    def __init__(self, port: int, key: str) -> None:
        self._port, self._key = port, key

    @classmethod
    def of(cls, scratch: str) -> Gateway | None:
        """Returns None for a replay that is allowed to use the network."""
        try:
            with open(os.path.join(scratch, CARD), encoding="ascii") as file:
                return cls(**json.load(file))
        except FileNotFoundError:
            return None

    def is_open(self, host: str, port: int) -> bool:
        """Whether any replay may reach this: a name server, the gateway itself, or no port."""
        return port in (0, _DNS_PORT) or (host, port) == ("127.0.0.1", self._port)

    def route(self, host: str, port: int) -> tuple[str, int]:
        """Where to connect or send instead. `host` is numeric."""
        if self.is_open(host, port):
            return host, port
        host, port = self._ask("route", host, port)
        return host, port

    def route_path(self, path: str, kind: int) -> str:
        """The same for a Unix socket of that type."""
        return path if _SYSTEM_SOCKET.match(path) else str(self._ask("route_path", path, kind))

    def share_trust(self, bundle: bytes) -> str:
        """Has the gateway trust the certificates in `bundle`, and returns its own authority's."""
        certificates = [text.decode("latin-1") for text in CERTIFICATE.findall(bundle)]
        try:
            return str(self._ask("share_trust", certificates))
        except OSError:
            return ""  # Without a loopback interface there is no network, so no trust is needed.

    def _ask(self, *question: object) -> Any:
        # Uses `_socket` directly, since `socket.socket` is rerouted.
        line = _socket.socket()
        try:
            line.connect(("127.0.0.1", self._port))
            line.sendall(json.dumps([self._key, *question]).encode() + b"\n")
            code, answer = json.loads(b"".join(iter(lambda: line.recv(2**16), b"")))
        finally:
            line.close()
        if code:
            raise OSError(code, os.strerror(code))
        return answer
