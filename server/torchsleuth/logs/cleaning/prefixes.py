"""What loggers, launchers and quoting put before every line.

There are too many formats to list, so a prefix is learned from the passage: it is whatever stands
before the parts of a traceback that are known to start a line, such as `File "`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

from torchsleuth.logs.cleaning.line import Line

_KNOWN_START = re.compile(
    r'(?:> )?(?<=\s\s)File "|File "|Traceback \(most|-+> +\d+ |Cell In ?\[|[\u256d\u2502\u250c]'
    r"|E {3}|\S+\.py:\d+: (?:in \w+|\w*Error)?$"
)
_LONGEST_PREFIX = 160
_MOST_PREFIXES = 8
_VARYING = re.compile(r" *\d+")
# It matches a run of digits only as a whole, which prevents catastrophic backtracking.
_ANY_NUMBER = r" {0,40}\d{1,40}(?!\d)"
_ALWAYS_A_PREFIX = re.compile(r"(?:> ?)+(?![ \d>])|\d{4}-\d\d-\d\dT[\d:.]{8,20}Z ")
_RANK_TAG = re.compile(
    r"\[(?:rank|default) ?(\d{1,6})\]: ?|\[\d{1,6},(\d{1,6})\]<std(?:out|err)>: ?", re.IGNORECASE
)
_PROCESS = re.compile(
    r"rank[ =:_]{0,2}(?P<rank>\d{1,6})|^ *(?P<task>\d{1,6}): ?|\[\d+,(?P<mpi>\d+)\]<"
    r"|\[default(?P<local>\d+)\]|pid[ =]\d+|^[A-Za-z][\w.-]*(?= +\||:(?: |$))|^\[pod/[^\]]+\]",
    re.IGNORECASE,
)
_LEVEL = re.compile(r"(?:DEBUG|INFO|WARNING|ERROR|CRITICAL|stdout|stderr)$", re.IGNORECASE)


def strip_prefixes(lines: list[Line]) -> Iterator[Line]:
    learned = _learn(lines)
    if learned is None:
        yield from map(_without_common_prefix, lines)
        return
    prefixes = [learned.match(line.text) for line in lines]
    streams = [_stream(prefix[0]) if prefix else "" for prefix in prefixes]
    # An editor's line numbers look like the task numbers of `srun --label`, but never repeat.
    has_streams = max(Counter(filter(None, streams)).values(), default=0) > 1
    for line, prefix, stream in zip(lines, prefixes, streams, strict=True):
        if prefix:
            yield Line(line.text[prefix.end() :], line.number, line.width, stream * has_streams)
        else:
            yield line


def split_at_rank_tags(lines: list[Line]) -> Iterator[Line]:
    """Ranks write over each other, so a tag may stand anywhere in a line."""
    for line in lines:
        start, stream = 0, line.stream
        for tag in _RANK_TAG.finditer(line.text) if "]" in line.text else ():
            yield Line(line.text[start : tag.start()], line.number, line.width, stream)
            start, stream = tag.end(), str(int(tag[1] or tag[2]))
        yield Line(line.text[start:], line.number, line.width, stream) if start else line


def _without_common_prefix(line: Line) -> Line:
    prefix = _ALWAYS_A_PREFIX.match(line.text)
    if prefix is None or line.text.startswith("> File"):
        return line
    return line.saying(line.text[prefix.end() :])


def _learn(lines: list[Line]) -> re.Pattern[str] | None:
    before_known_starts: Counter[str] = Counter()
    for line in lines:
        start = _KNOWN_START.search(line.text, 0, _LONGEST_PREFIX + 40)
        if start and start[0][0] != "T" and (prefix := line.text[: start.start()].rstrip()):
            parts = _VARYING.split(prefix[:_LONGEST_PREFIX])
            before_known_starts[_ANY_NUMBER.join(map(re.escape, parts))] += 1
    patterns = [
        pattern
        for pattern, count in before_known_starts.most_common(_MOST_PREFIXES)
        if _starts_whole_traceback(re.compile(pattern), lines, count)
    ]
    if not patterns:
        return None
    return re.compile("(?:" + "|".join(sorted(patterns, key=len, reverse=True)) + ") ?")


def _starts_whole_traceback(prefix: re.Pattern[str], lines: list[Line], known_starts: int) -> bool:
    """Whether the prefix also starts the following lines, unlike text glued to one frame."""
    followers = 0
    has_other_lines = False
    previous_was_start = False
    for line in lines:
        found = prefix.match(line.text)
        if found:
            is_start = bool(_KNOWN_START.search(line.text, 0, _LONGEST_PREFIX + 40))
            followers += previous_was_start
            has_other_lines |= not is_start
            previous_was_start = is_start
    is_bar = "%\\|" in prefix.pattern
    return has_other_lines and not is_bar and 2 * followers > known_starts


def _stream(prefix: str) -> str:
    found = list(_PROCESS.finditer(prefix))
    for process in reversed(found):
        if process.lastgroup:
            return str(int(process[process.lastgroup]))
    return " ".join(process[0] for process in found if not _LEVEL.match(process[0]))
