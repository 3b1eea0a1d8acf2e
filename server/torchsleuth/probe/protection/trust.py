"""Has Python's TLS accept the gateway, and the gateway accept what the program would."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from ..interception import Patches, after_import
from .gateway import Gateway


def trust_gateway(gateway: Gateway) -> None:
    after_import("ssl", functools.partial(_adjust, gateway))


def _adjust(gateway: Gateway, ssl: Any) -> None:
    load = ssl.SSLContext.load_verify_locations
    share = functools.lru_cache(maxsize=None)(gateway.share_trust)

    def load_and_share(
        context: Any, cafile: Any = None, capath: Any = None, cadata: Any = None
    ) -> None:
        load(context, cafile, capath, cadata)
        if cafile:
            with open(cafile, "rb") as file:
                share(file.read())
        if cadata:
            text = cadata if isinstance(cadata, str) else ssl.DER_cert_to_PEM_cert(cadata)
            share(text.encode())

    def wrap(original: Any, context: Any, *args: Any, **options: Any) -> Any:
        with contextlib.suppress(ssl.SSLError, ValueError):
            load(context, cadata=share(b""))
        return original(context, *args, **options)

    patches = Patches()
    patches.wrap(
        ssl.SSLContext, "load_verify_locations", lambda _, *a, **k: load_and_share(*a, **k)
    )
    patches.wrap(ssl.SSLContext, "wrap_socket", wrap)
    patches.wrap(ssl.SSLContext, "wrap_bio", wrap)
