"""Finds secrets in text and in commands: by their shape, or by the name written before them.

Data files go through here too, so a quick search for a clue comes before each pattern.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from .names import could_be_secret, is_secret, is_secret_variable, suspicion

REMOVED = "<removed>"

# Each pattern's last group is the secret.
_SHAPES = {
    "://": r"://[\w.%+-]{0,100}:(?![$%<{])([^\s\0/'\"]{1,300})@[\w\[]|://([\w-]{16,300})@",
    "hf_": r"(hf_[A-Za-z0-9]{20,})",
    "gh": r"(gh[pousr]_[A-Za-z0-9]{20,})",
    "github_pat_": r"(github_pat_\w{20,})",
    "glpat-": r"(glpat-[\w-]{16,})",
    "sk-": r"(sk-(?<![\w-]sk-)(?=[\w-]{0,200}\d)[\w-]{20,})",
    "k_live_": r"([sr]k_live_\w{16,})",
    "xox": r"(xox[a-z]-[\w-]{10,})",
    "AKIA": r"(AKIA[A-Z0-9]{16})",
    "ASIA": r"(ASIA[A-Z0-9]{16})(?![A-Z])",
    "AIza": r"(AIza[\w-]{30,})",
    "wandb_v": r"(wandb_v\d_\w{20,})",
    "wandb login": r"wandb login(?: +--\w+)* +((?:local-)?[0-9a-f]{40})",
    "eyJ": r"(eyJ(?<![\w-]eyJ)[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
    "Bearer ": r"Bearer ((?=[\w.~+/-]{0,200}\d)[\w.~+/-]{8,}=*)",
    "hooks.slack.com/": r"hooks\.slack\.com/\w+/([\w/]{12,})",
    "/api/webhooks/": r"/api/webhooks/(\d+/[\w-]{12,})",
    "telegram.org/bot": r"telegram\.org/bot(\d+:[\w-]{12,})",
}
_KEY_BLOCK = r"PRIVATE KEY(?: BLOCK)?-----((?:[\w\s+/=:,\\\"']|-(?!-)){16,8192})"
_CLUES = (
    "key", "token", "pass", "pw", "secret", "cred", "auth", "sig", "cookie", "hook", "dsn", "_pat",
    "login",
)  # fmt: skip
_PART_OF_NAME = re.compile(r"[\w-]{0,40}")
_QUOTED = (
    r"""[bru]{0,2}(?:"{3}|'{3}|\\?["'])(?<=(?P<quote>["']))(?P<quoted>(?:(?!(?P=quote)).)*?)"""
)
_QUOTED += r"\\?(?P=quote)"
_AFTER_NAME = (
    # name = "x", name: str = "x", ["name"] = "x", "name": "x", auth=("user", "x"), login("x")
    r"""(?:\\?["']\]?)?(?:\s*:\s*[\w\[\]| .]{1,30}(?==))?[ \t]*(?::=|=>|[:=])\s{0,40}"""
    r"""(?:\(\s*(?:["'][^"'\n]*["'],\s*)?|\[\s*|[\w.]*Secret\w*\()?""" + _QUOTED,
    # add_argument("--name", default="x"), get("name") or "x"
    r"""["']\s*(?:,[^()]{0,200}?default\s*=|\)\s*or)\s*""" + _QUOTED,
)
# getenv("NAME", "x"), ["--name", "x"]
_AS_NEXT_ARGUMENT = r"""["']\s*,\s*(?!["']-)""" + _QUOTED
_GETS = ('get("', "get('")
_AFTER_NAME_IN_TEXT = (
    r"""["']?[ \t]*[:=][ \t]*(?:[|>]-?\s+|\r?\n\s*- )?(?P<bare>(?:Bearer |Basic )?[^\s"']+)""",
    r">(?P<bare>[^<\s]+)</",
)
# In a URL, a connection string or a command, which may be inside a string of any language.
_JOINED = r"""=(?P<bare>[^\s"'&;\\]+)"""
_AFTER_FLAG = r"""[ \t]+["']?(?P<bare>(?!-)[^\s"';]+)"""
_AFTER_LOGIN = r"\(\s*" + _QUOTED
_TEMPLATE = re.compile(r"\{[\w.\[\]]*\}|" + REMOVED)
_NEXT_ITEM = re.compile(r"""\s*,\s*["']([^"'\n]*)["']|[ \t\r]*\n\s*- ["']?([^\s"']+)["']?""")
_LONG_WORD = re.compile(r"""(?:^|["'=]|[:=] )([A-Za-z0-9]{32,128})(?=["'\s]|$)""")
_LONG_VALUE = 512
_LINE = re.compile(r"\s*(?:export |- )?[\"']?([\w.-]+)[\"']?\s*[:=]\s*(.*?)(?:\s+#.*)?\s*$")
_STRING = re.compile(r"""(?:([\w-]+)["']?\s*[:=]\s*)?(?:"([^"\n]*)"|'([^'\n]*)')(\s*:)?""")


def by_shape(text: str) -> Iterator[str]:
    for clue, pattern in _SHAPES.items():
        if clue in text:
            yield from (found[found.lastindex or 0] for found in re.finditer(pattern, text))
    if "PRIVATE KEY" in text:
        for block in re.findall(_KEY_BLOCK, text):
            yield from re.findall(r"[\w+/=]{16,}", block.replace("\\n", " "))


def in_text(text: str, is_code: bool = False) -> Iterator[str]:
    """With `is_code`, only quoted values count, since anything else is an expression."""
    yield from (value for value in by_shape(text) if value != REMOVED)
    done = 0
    for start, end in _suspect_names(text):
        name = text[start:end]
        found = _value_after(name, text, start, is_code) if start >= done else None
        if found is None:
            continue
        if found.end() - end > _LONG_VALUE:
            # Reading it again for each name inside it would take quadratic time.
            done = found.end()
        is_quoted = "quoted" in found.groupdict()
        value = found["quoted"] if is_quoted else found["bare"].rstrip(",;)}`")
        is_template = _TEMPLATE.search(value) or (not is_quoted and value[:1] in "{<")
        if is_secret("token" if name == "login" else name, value) and not is_template:
            yield value
            yield from (item for item in _rest_of_list(text, found) if is_secret(name, item))


def _rest_of_list(text: str, first: re.Match[str]) -> Iterator[str]:
    is_list = re.search(r"[:=]\s*(?:\[|\n\s*- )", first[0])
    item = is_list and _NEXT_ITEM.match(text, first.end())
    while item:
        yield item[item.lastindex or 0]
        item = _NEXT_ITEM.match(text, item.end())


def by_look(text: str) -> Iterator[str]:
    """Finds long random-looking values under any name. Only for settings: data is full of them."""
    for value in _LONG_WORD.findall(text):
        is_mixed = all(re.search(kind, value) for kind in ("[a-z]", "[A-Z]", "[0-9]"))
        # Unlike `Wav2Vec2ForSequenceClassification`, a key falls into very short pieces.
        pieces = re.findall(r"[A-Z]?[a-z]+|.", value)
        if is_mixed and len(pieces) >= 0.4 * len(value):
            yield value


def _value_after(name: str, text: str, start: int, is_code: bool) -> re.Match[str] | None:
    if not suspicion(name) and name != "login":
        return None
    patterns = [*_AFTER_NAME, *(() if is_code else _AFTER_NAME_IN_TEXT)]
    if name.isupper() or name.startswith("--") or text.endswith(_GETS, 0, start):
        patterns.append(_AS_NEXT_ARGUMENT)
    if name == "login":
        patterns = [_AFTER_LOGIN]
    elif name.startswith("--"):
        patterns += [_JOINED, _AFTER_FLAG]
    elif text[start - 1 : start] in ("?", "&", ";") or (is_code and _is_in_string(text, start)):
        patterns = [_JOINED, *patterns]
    matches = (re.compile(pattern).match(text, start + len(name)) for pattern in patterns)
    return next(filter(None, matches), None)


def _suspect_names(text: str) -> list[tuple[int, int]]:
    # Not `lower`, which changes the length of some letters.
    lowered = text.encode("ascii", "replace").lower().decode()
    spans = set()
    for clue in _CLUES:
        at = lowered.find(clue)
        while at >= 0:
            before = _PART_OF_NAME.match(lowered[max(0, at - 40) : at][::-1])
            after = _PART_OF_NAME.match(lowered, at)
            if before and after:
                spans.add((at - before.end(), after.end()))
            at = lowered.find(clue, at + len(clue))
    return sorted(spans)


def _is_in_string(text: str, at: int) -> bool:
    line = text[max(0, at - 400) : at].rpartition("\n")[2]
    return line.count('"') % 2 == 1 or line.count("'") % 2 == 1


def in_secrets_file(text: str) -> Iterator[str]:
    """Every value in it, whatever its format, but for what is plainly a setting."""
    yield from in_text(text)
    for line in text.splitlines():
        strings = [found for found in _STRING.finditer(line) if not found[4]]
        entry = _LINE.match(line)
        if strings:
            pairs = [(found[1] or "", found[2] or found[3] or "") for found in strings]
        elif entry:
            pairs = [(entry[1], entry[2])]
        else:
            words = line.split()
            pairs = list(zip(["", *words], words))
            pairs += [("password", line.split(":")[-1])] if line.count(":") == 4 else []
        for name, value in pairs:
            if is_secret_variable(name, value) or could_be_secret(value):
                yield value


def in_command(words: Sequence[str]) -> Iterator[str]:
    for before, word in zip(["", *words], words):
        yield from in_text(word)
        yield from by_look(word)
        name, _, value = word.partition("=")
        if re.fullmatch(r"[\w.+-]+", name) and _is_secret_argument(name, value):
            yield value
        elif before[:1] == "-" and "=" not in before and not word.startswith("--"):
            yield from [word] if _is_secret_argument(before, word) else ()


def _is_secret_argument(name: str, value: str) -> bool:
    """In a command, `--token` never means a word of text, so a plain-looking value counts too."""
    is_token = name.lstrip("-") == "token" and len(value) >= 8
    return is_token or is_secret(name, value)
