"""The words that mark a template as a possible failure, spelled as they are in templates.

Each pattern is one pass over the log, and is fast only if it starts with a literal. Ordinary words
are matched with the context that they have in a failure, so that prose seldom matches. A clue must
match every line that `syntax`, `notices` or `metrics` accepts, which `test_skimming.py` checks.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

_FRAME = rb"""["' ,]{1,4}line|:: in |:, in """
_UNIT = rb"(?:mini|micro)?(?:batch|step|iter|update)"
_A_STEP = rb"(?:[a-z]{0,8} ){0,3}" + _UNIT
_IN_A_STEP = (
    rb" (?:in|at|on|during|processing) (?:\w{0,20} )?" + _UNIT + rb"(?:ation|es|s)? [ :,.\n]"
)
_RAISED = rb'[ "]{0,9}[:\n]|' + _IN_A_STEP

HEADER = re.compile(rb"raceback ?(?:most|of forward|of torchscript)")
FRAME = re.compile(rb"\.py(?:" + _FRAME + rb")")
TERMINATED = re.compile(rb"terminate called after")
LISTING = re.compile(rb"\.py:: ?$")

# Each literal start, with its continuations. Words that share a rare letter share one pass.
_SPELLINGS = {
    b"k": (
        rb"ip",
        rb"ill(?:(?<=oomkill)|(?<=oom_kill)|(?<=sigkill))",
        rb"illed(?:[:\n]|  |(?<=: killed)|(?<=job killed))",
        rb":(?<=block:) ?\[",
        rb"[ m](?<=raceback.)(?:m?ost|of forward|of torchscript)",
        rb"  ?(?:watchdog|heartbeat)|nccl(?<=timeout: worknccl)|[^a-z](?<=got stuck.)",
    ),
    b"f": (
        rb"ailed(?:[.\n]| exitcode| or timed|(?<![a-z] failed)|(?<=was failed)|%s)" % _IN_A_STEP,
        rb"ail(?<=check fail)",
        rb"ault(?<=segmentation fault)",
        rb"or(?<= ms for)",
        rb"ter(?<=terminate called after)",
        rb"[^a-z](?:(?<=inf.)|memory(?<=out of memory))",
    ),
    b"p": (
        rb"y(?<=\.py)(?:%s|:: ?\n)" % _FRAME,
        rb"tion(?<=xception)(?:%s| either an error)" % _RAISED,
        rb"p(?<=dropp)(?:%s|ed(?:(?<![a-z] dropped)|(?<=was dropped)))" % _A_STEP,
        rb"ed(?<=core dumped)",
        rb"id(?<=received by pid)",
        rb"ted by signal",
        rb"ability(?<=cuda capability)",
    ),
    b"rror": (
        _RAISED,
        rb"(?<=bus error)|(?<=checkerror)|(?<=cuda runtime error)",
        rb"(?<=\[error).{0,900}return code",
    ),
    b"nan": (rb"(?![a-z])",),
    b"removed ": (_A_STEP,),
    b"discard": (_A_STEP,),
    b"ignoring ": (_A_STEP,),
    b" continuing": (),
}


def pattern_of(word: bytes, *endings: bytes) -> re.Pattern[bytes]:
    """Compiles a clue. A match includes the next few words, to tell kinds of failure apart."""
    return re.compile(re.escape(word) + rb"(?:" + b"|".join(endings) + rb")[a-z ]{0,24}")


CLUES = {word: pattern_of(word, *endings) for word, endings in _SPELLINGS.items()}


def templates_with(text: bytes, clues: dict[bytes, re.Pattern[bytes]]) -> Iterator[bytes]:
    for word, pattern in clues.items():
        position = text.find(word)  # Much faster than the pattern, where the word is absent.
        while position >= 0 and (found := pattern.search(text, position)):
            position = text.find(b"\n", found.start())
            yield _template_at(text, found.start())


def new_wordings(text: bytes, known: set[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Each wording of a clue that is not `known`, with one template that has it."""
    for word, pattern in CLUES.items():
        start = text.find(word)
        new = set(pattern.findall(text, start)) - known if start >= 0 else set()
        for found in pattern.finditer(text, start) if new else ():
            if found[0] in new:
                new.remove(found[0])
                yield found[0], _template_at(text, found.start())


def _template_at(text: bytes, position: int) -> bytes:
    return text[text.rfind(b"\n", 0, position) + 1 : text.find(b"\n", position)]
