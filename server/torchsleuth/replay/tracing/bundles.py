"""Adds the gateway's authority to each file of trusted certificates that a program opens."""

from __future__ import annotations

import os
import stat
from pathlib import Path

from torchsleuth.probe.protection.gateway import CERTIFICATE, Gateway
from torchsleuth.probe.protection.overlay import Entry

_SUFFIXES = (".pem", ".crt", ".cer", ".cert")
_LARGEST = 2**22
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def name_system_bundle() -> None:
    """Sets `SSL_CERT_FILE`, without which some programs never open a bundle to extend.

    They use built-in authorities instead, or look up each one by name.
    """
    if bundle := next(filter(os.path.exists, _SYSTEM_BUNDLES), None):
        os.environ.setdefault("SSL_CERT_FILE", bundle)


class Bundles:
    def __init__(self, gateway: Gateway, scratch: str) -> None:
        self._gateway, self._scratch = gateway, scratch
        self._copies: dict[bytes, str] = {}

    def extended(self, entry: Entry) -> str | None:
        """Returns the path of a bundle's extended copy, or None if the file is no bundle."""
        if not entry.path.endswith(_SUFFIXES) or not stat.S_ISREG(entry.mode):
            return None
        with open(entry.real, "rb") as file:
            content = file.read(_LARGEST)
        if len(content) == _LARGEST or b"PRIVATE KEY" in content or not CERTIFICATE.search(content):
            return None
        if content not in self._copies:
            copy = Path(self._scratch, f"bundle-{len(self._copies)}")
            copy.write_bytes(b"\n".join([content, self._gateway.share_trust(content).encode()]))
            self._copies[content] = str(copy)
        return self._copies[content]
