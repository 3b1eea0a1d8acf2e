"""The part of a line that a fix changes."""

import pytest

from torchsleuth.findings import Location
from torchsleuth.reports.previews import Change, marked_lines

LONG = "a" * 300


@pytest.mark.parametrize(
    ("removed", "added", "expected"),
    [
        (["    y = x.long()"], ["    y = x.long() - 1"], ["-y = x.long()", "+y = x.long()[ - 1]"]),
        (["f(32, 15)"], ["f(32, 16)"], ["-f(32, [15])", "+f(32, [16])"]),
        (["f(a, k, b)"], ["f(c, k, d)"], ["-f([a], k, [b])", "+f([c], k, [d])"]),
        ([], ["  step()", ""], ["+[step()]", "+"]),
        (["g()"], ["if ok:", "    g()"], ["-g()", "+[if ok:]", "+[    ]g()"]),
        (
            [f"{LONG} 1"],
            [f"{LONG} 2"],
            [f"{s}{'a' * 40} ... {'a' * 39} [{n}]" for s, n in ("-1", "+2")],
        ),
    ],
)
def test_only_what_changes_is_marked(removed, added, expected):
    lines = [
        "+-"[line.is_removed]
        + "".join(f"[{text}]" if is_changed else text for text, is_changed in line.pieces)
        for line in marked_lines(Change(Location("a.py", 1), removed, added))
    ]
    assert lines == expected
