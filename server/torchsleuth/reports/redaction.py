"""Takes home folders and credentials out of a report that is meant to be shared."""

from __future__ import annotations

import re
from pathlib import Path

REMOVED = "<removed>"
_NAME = r"""[^\\/\s"'`:;,()<>]+"""
_HOMES = re.compile(
    rf"(?:[A-Za-z]:|/mnt/[a-z])[\\/]+Users[\\/]+{_NAME}(?:(?: {_NAME}){{1,3}}(?=[\\/]))?"
    rf"|(?<![\w./-])(?:(?:/[\w.-]+){{0,3}}?/(?:homes?\d*|[Uu]sers)/{_NAME}|/root(?![\w.-]))"
)
_TOKENS = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{20,}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}"
    r"|sk-[\w-]{20,}|xox[a-z]-[\w-]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}"
    r"|wandb_v\d_\w{20,}|[0-9a-f]{40}\b|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)"
)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]{1,300}(?=@)")
# `pad_token` and `max_tokens` are everyday names in training code, and hold no secret.
_SECRET_NAME = (
    r"(?:api[_-]?key|access[_-]?key|secret(?:[_-]?key)?|passw(?:or)?d|signature|credential"
    r"|(?:hf|hub|auth|access|api|github|session|security)[_-]token|(?<![a-z_])token)"
)
_ASSIGNED = re.compile(
    rf"""({_SECRET_NAME}["']?\s{{0,3}}[=:]\s{{0,3}}["']|{_SECRET_NAME}="""
    rf"|(?<![\w-])--[\w-]{{0,40}}{_SECRET_NAME} "
    r"""|\bBearer )[^\s"'&,;)`]{4,}""",
    re.IGNORECASE,
)


def redacted(text: str) -> str:
    home = str(Path.home())
    if len(home) > 1:
        text = re.sub(rf"(?<![\w./-]){re.escape(home)}(?![\w.-])", "~", text)
    text = _HOMES.sub("~", text)
    text = _URL_CREDENTIALS.sub(REMOVED, text)
    text = _ASSIGNED.sub(rf"\g<1>{REMOVED}", text)
    return _TOKENS.sub(REMOVED, text)
