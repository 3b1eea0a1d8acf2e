import pytest

from torchsleuth.engine.fixing import choose_fixes
from torchsleuth.engine.saving import save_all
from torchsleuth.findings import Edit, Finding, Fix, InputError, Location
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


def test_nothing_is_written_if_one_file_changed_since_it_was_analysed(write_project):
    root = write_project({"a.py": "a = 1\n", "b.py": "b = 1\n"})
    project = Project(root)
    assert [project.text(path) for path in project.paths] == ["a = 1\n", "b = 1\n"]
    (root / "b.py").write_text("b = 7\n")
    with pytest.raises(InputError, match=r"b\.py could not be fixed: it changed"):
        save_all({"a.py": "a = 2\n", "b.py": "b = 2\n"}, project)
    assert {f.name: f.read_text() for f in root.iterdir()} == {"a.py": "a = 1\n", "b.py": "b = 7\n"}


def test_a_link_stays_a_link(write_project):
    root = write_project({"real/a.py": "a = 1\n"})
    (root / "a.py").symlink_to("real/a.py")
    save_all({"a.py": "a = 2\n"}, Project(root))
    assert (root / "a.py").is_symlink() and (root / "real/a.py").read_text() == "a = 2\n"
