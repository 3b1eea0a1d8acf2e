"""Judges whether a value is secret by its name, and a file by its path."""

from __future__ import annotations

import functools
import os
import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_CERTAIN = re.compile(
    r"(?:passw(?:or)?d|passphrase|passcode|secret|credential|(?:^|_)(?:pwd|creds))s?(?:_|$)"
    r"|(?:api|access|private|secret|account|license|subscription|signing|encryption)_?keys?$"
    r"|(?:^|_)(?:db|database|sql|smtp|mail|user|admin|ftp|redis|proxy)_(?:pass|pw)$"
    r"|(?:^|_)(?:hf|hub|auth|access|api|bot|bearer|refresh|github|session)_?token$"
)
_LIKELY = re.compile(r"(?:^|_)(?:token|auth|authorization|pass|pw|pat|cookie|webhook|dsn)$")
_POSSIBLE = re.compile(r"(?:^|_)(?:keys?|tokens|sig|signature|hook|webhook_url)$")
# Names like `token_file` or `key_length` describe a secret without holding one.
_ABOUT = re.compile(r"_(?:file|path|dir|name|env|var|len|length|size|field|column|col|type|mode)$")
_OF_TEXT = re.compile(
    r"(?:^|_)(?:pad|[bes]o[st]|unk|sep|cls|mask|start|end|stop|special|image|next|last)_token$"
)
_IN_ENVIRONMENT = re.compile(r"KEY|TOKEN(?!IZER)|SECRET|PASSW|CREDENTIAL|AUTH(?!OR(?![a-z]))", re.I)
_NO_VALUE = re.compile(
    r"(?i:none|null|true|false|required|optional|str|string)|[*x.?]+|[<\[{(].*[>\]})]"
    r"|\$[A-Z_]+|\$[{(].*|%\(?\w+[%)]s?|[~.]*/[\w./-]*\.\w+|\.\.?/.*"
)
_NUMBER = re.compile(r"[-+]?[\d.,_]+(?:[eE][-+]?\d+)?")
_PLAIN_PART = re.compile(r"(?:[a-z]{1,20}|[A-Z]{1,20}|(?:[A-Z][a-z]+){1,5})?\d{0,4}[a-zA-Z]?")
_VARIABLE = re.compile(r"[A-Z]+(?:_[A-Z]+)*_(?:KEY|TOKEN|SECRET|PASSWORD)")
_SHORTEST, _SHORTEST_UNSURE, _LONGEST_WORDS, _LONGEST = 4, 8, 16, 8192

_SECRETS_FILE = re.compile(
    r"^\.?env(?:rc)?(?:$|[.-](?!ya?ml$))|\.(?:env|pem|key|p12|pfx)$|secret|credential|passw"
    r"|token(?:$|\.)|api.?key|service.?account|^id_(?:rsa|dsa|ecdsa|ed25519)$"
    r"|^[._]?(?:netrc|pgpass|pypirc|npmrc|my\.cnf|boto|s3cfg|databrickscfg)$"
    r"|^(?:kaggle|auth|keys|creds)\.(?:json|ya?ml|toml|txt|ini)$"
)
_SECRETS_FOLDER = re.compile(r"(?:^|/)\.?(?:secrets?|credentials?)/")
_SECRETS_MODULE = re.compile(
    r"(?:(?:my|local|private)?_)?(?:secret|credential|cred|password|api_?key|secret_?key)s?"
    r"(?:_local)?\.py"
)


def is_secret(name: str, value: str) -> bool:
    """The more suspicious the name, the less the value has to look like a secret."""
    level = suspicion(name)
    if not level or not _SHORTEST <= len(value) <= _LONGEST or _NO_VALUE.fullmatch(value):
        return False
    if level == 3:
        return not _VARIABLE.fullmatch(value)
    is_one_word = " " not in value or value.startswith(("Bearer ", "Basic ", "Token "))
    return is_one_word and could_be_secret(value) and (level == 2 or not _is_words(value))


@functools.lru_cache(maxsize=4096)
def suspicion(name: str) -> int:
    """Rates a name from 0 to 3, allowing for `pad_token`, `max_tokens`, `sort_key` and the like."""
    words = "_".join(_WORD.findall(name[-80:])).lower()
    if _ABOUT.search(words) or _OF_TEXT.search(words):
        return 0
    if _CERTAIN.search(words):
        return 3
    return 2 if _LIKELY.search(words) else 1 if _POSSIBLE.search(words) else 0


def is_secret_variable(name: str, value: str) -> bool:
    """For the environment or a file of secrets, where a name such as `KEY` is enough."""
    is_named = _IN_ENVIRONMENT.search(name) and len(value) >= _SHORTEST_UNSURE
    if not (is_secret(name, value) or (is_named and not _NUMBER.fullmatch(value))):
        return False
    return not _is_path(value)


def could_be_secret(value: str) -> bool:
    """False for settings such as `cuda`, `resnet50` and `0.001`, which errors need to show."""
    if not _SHORTEST_UNSURE <= len(value) <= _LONGEST or _NUMBER.fullmatch(value):
        return False
    is_setting = len(value) < _LONGEST_WORDS and _is_words(value)
    return not (is_setting or _VARIABLE.fullmatch(value) or _is_path(value))


def looks_generated(value: str) -> bool:
    """Whether the value looks like a random key. A run's random identifier does too."""
    is_one_word = bool(re.fullmatch(r"[\w+/=.-]{16,}", value))
    return is_one_word and not _is_words(value) and could_be_secret(value)


def _is_words(value: str) -> bool:
    return all(_PLAIN_PART.fullmatch(part) for part in re.split(r"[\s_./:,-]", value))


def _is_path(value: str) -> bool:
    return "\0" not in value and ("/" in value or "\\" in value) and os.path.lexists(value)


def holds_secrets(path: str) -> bool:
    """Whether the file's name says that it is for secrets. The path has forward slashes."""
    name = path.rpartition("/")[2].lower()
    if name.endswith(".py"):
        # Stricter for source: `token_classifier.py` is a program that a replay needs.
        return bool(_SECRETS_MODULE.fullmatch(name))
    return bool(_SECRETS_FILE.search(name) or _SECRETS_FOLDER.search(path.lower()))


def is_private(path: str) -> bool:
    """Whether no copy is kept of the file at this path from the root."""
    is_hidden = any(part[:1] == "." and part != ".." for part in path.split("/"))
    return holds_secrets(path) or (is_hidden and not path.endswith(".py"))
