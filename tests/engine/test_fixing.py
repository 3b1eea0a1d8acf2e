import pytest

from torchsleuth.engine.fixing import choose_fixes
from torchsleuth.findings import Edit, Finding, Fix, Location
from torchsleuth.source.project import Project


def finding(start, end, text):
    place = Location("a.py", 1, start, 1, end)
    return Finding("rule", "message", place, fixes=(Fix(text, (Edit(place, text),)),))


def test_fixes_that_overlap_or_break_parsing_are_left_out(write_project):
    project = Project(write_project({"a.py": "total = first + second\n"}))
    offered = [
        finding(9, 14, "one"),
        finding(9, 23, "both"),
        finding(17, 23, "(("),
        finding(1, 6, "x"),
    ]
    assert [fix.title for _, fix in choose_fixes(offered, project)] == ["one", "x"]


@pytest.mark.parametrize("text", ["f(a=1, a=2)", "(yield)", "[(i := 1) for i in f]"])
def test_a_fix_that_parses_but_does_not_compile_is_left_out(write_project, text):
    project = Project(write_project({"a.py": "total = first + second\n"}))
    assert choose_fixes([finding(9, 14, text)], project) == []


@pytest.mark.parametrize("rest", ["if (\n", "def f[T](): pass\n"])
def test_a_file_that_this_python_cannot_parse_is_not_made_worse(write_project, rest):
    project = Project(write_project({"a.py": f"total = first + second\n{rest}"}))
    offered = [finding(17, 23, "1 1"), finding(9, 14, "one")]
    assert [fix.title for _, fix in choose_fixes(offered, project)] == ["one"]
