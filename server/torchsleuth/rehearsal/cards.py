"""Reads the size of the card that a run has to fit on."""

from __future__ import annotations

import re

_SIZE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([KMGT])i?B?", re.IGNORECASE)


def card_bytes(text: str) -> int | None:
    """Parses a size such as `24GB`, or returns None. A card sold as 24 GB has 24 GiB."""
    size = _SIZE.fullmatch(text.strip())
    if size is None:
        return None
    return int(float(size[1]) * 1024 ** ("KMGT".index(size[2].upper()) + 1)) or None
