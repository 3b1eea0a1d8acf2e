"""TOML, for torchsleuth's settings and for the configs that a project loads."""

from __future__ import annotations

import re
import sys
from typing import Any

from torchsleuth.findings import InputError
from torchsleuth.source.limits import MAX_KEY_PARTS

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_KEY_PART = r"""(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')"""
_LONG_KEY = re.compile(rf"^[ \t[]*(?:{_KEY_PART}[ \t]*\.[ \t]*){{{MAX_KEY_PARTS}}}", re.MULTILINE)


def parse_toml(text: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):
        raise InputError(f"a key has more parts than the limit of {MAX_KEY_PARTS}")
    try:
        document: dict[str, Any] = tomllib.loads(text)
    except RecursionError as error:
        raise InputError("nested too deeply") from error
    except ValueError as error:
        raise InputError(str(error)) from error
    return document
