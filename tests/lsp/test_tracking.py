"""Places and text, without a server."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lsprotocol import types
from markdown_it import MarkdownIt

from torchsleuth.findings import Edit, Finding, Fix, Location, Stop
from torchsleuth.lsp.text import code_block, markdown
from torchsleuth.lsp.workspace.positions import Positions
from torchsleuth.lsp.workspace.tracking import Revision

OLD = "a = 1\nb = load(a)\nc = 3\nd = 4\n"
CALL = Location("t.py", 2, 5, 2, 12)


def revision(new):
    return Revision({"t.py": OLD}, {"t.py": new}.get)


@pytest.mark.parametrize(
    ("new", "place", "is_edited", "keeps_fix"),
    [
        ("\n\n" + OLD, (4, 5), False, True),
        (OLD.replace("\n", "\r\n"), (2, 5), False, True),
        (OLD.replace("(a)", "(a)  # note"), (2, 5), False, True),
        ("a = 1\nif a:\n    b = load(a)\nc = 3\nd = 4\n", (3, 9), False, False),
        ("a = 1\nc = 3\nd = 4\nb = load(a)\n", (4, 5), False, True),
        (OLD.replace("load(a)", "load(a) - 1"), (2, 5), True, False),
        (OLD.replace("b = load", "# b = load"), (2, 7), True, False),
        ("", (1, 0), True, False),
    ],
)
def test_a_finding_follows_an_edit(new, place, is_edited, keeps_fix):
    finding = Finding("rule", "message", CALL, fixes=(Fix("fix", (Edit(CALL, "0"),)),))
    moved = revision(new).finding(finding)
    assert (moved.location.line, moved.location.column) == place
    assert revision(new).was_edited(CALL) == is_edited
    assert bool(moved.fixes) == keeps_fix


def test_a_trail_follows_edits_and_loses_the_stops_that_they_change():
    stops = (Stop(Location("t.py", 1), "a", "1"), Stop(CALL, "load(a)", "(1,)"))
    finding = Finding("rule", "message", Location("other.py", 1), trail=stops)
    (stop,) = revision("\n" + OLD.replace("a = 1", "a = 2")).finding(finding).trail
    assert (stop.location.line, stop.expression) == (3, "load(a)")


def test_a_fix_that_only_inserts_a_line_is_seen_to_be_applied():
    fix = Fix("fix", (Edit(Location("t.py", 2, 1, 2, 1), "a += 1\n"),))
    assert revision(OLD.replace("b =", "a += 1\nb =")).was_applied(fix)
    assert not revision(OLD.replace("b =", "a += 2\nb =")).was_applied(fix)


def test_a_line_to_insert_is_not_offered_once_its_block_is_indented_otherwise():
    fix = Fix("fix", (Edit(Location("t.py", 2, 1, 2, 1), "a += 1\n"),))
    finding = Finding("rule", "message", CALL, fixes=(fix,))
    assert revision("\n" + OLD).finding(finding).fixes
    assert not revision(OLD.replace("b =", "if a:\n    b =")).finding(finding).fixes


@pytest.mark.parametrize(("encoding", "units"), [("utf-8", 8), ("utf-16", 4), ("utf-32", 3)])
def test_columns_convert_both_ways(encoding, units):
    positions, text = Positions(), "\x0c\n😀学 x\n"
    positions.use(encoding)
    assert positions.range(Location("t.py", 2, 4, 2, 5), text).start == types.Position(1, units)
    assert positions.column(types.Position(1, units), text) == 4


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"`*_[]()<>!\\&#~ \nab", "``", "](x)", "<b>", "http://a.b"])))
def test_any_text_is_only_text_and_code_in_markdown(pieces):
    text = "".join(pieces)
    parser = MarkdownIt().enable("strikethrough")
    _, inline, _ = parser.parse(f"Here: {markdown(text)}")
    assert {token.type for token in inline.children} <= {"text", "code_inline"}
    assert [token.type for token in parser.parse(code_block(text))] == ["fence"]


def test_a_fix_that_only_moves_a_line_is_seen_to_be_applied():
    edits = (Edit(Location("t.py", 2, 1, 2, 1), "d = 4\n"), Edit(Location("t.py", 4, 1, 5, 1), ""))
    assert revision("e = 0\na = 1\nd = 4\n\nb = load(a)\nc = 3\n").was_applied(Fix("fix", edits))
    assert not revision("e = 0\n" + OLD).was_applied(Fix("fix", edits))


def test_a_comment_silences_only_the_rule_that_it_names():
    commented = revision(OLD.replace("(a)", "(a)  # torchsleuth: ignore[one, gradient-cut]"))
    assert commented.is_silenced(Finding("gradient-cut", "message", CALL))
    assert not commented.is_silenced(Finding("future-leak", "message", CALL))
