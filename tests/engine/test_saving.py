"""`--fix` loses nothing: not a newer edit, a link or a permission, and not on a full disk."""

import json
import os
from pathlib import Path

import pytest
from tests.cli.child import capped
from tests.support.command import torchsleuth
from tests.support.samples import REPAIRED, RETAINING, notebook

from torchsleuth.engine.batch import BatchEngine
from torchsleuth.engine.checking import LARGE_FILES
from torchsleuth.engine.saving import save_all
from torchsleuth.findings import InputError
from torchsleuth.source.notebook import Notebook
from torchsleuth.source.project import Project

FILLER = {f"part_{number}.py": "import torch\n" for number in range(LARGE_FILES)}
NEW = {"a.py": "a = 2\n", "b.py": "b = 2\n"}


def everything_in(root):
    return {file.name: file.read_bytes() for file in root.iterdir()}


@pytest.fixture
def analysed(write_project):
    project = Project(write_project({"a.py": "a = 1\n", "b.py": "b = 1\n"}))
    assert [project.text(path) for path in project.paths] == ["a = 1\n", "b = 1\n"]
    return project


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.write_text("b = 7\n"), "it changed"),
        (lambda file: file.write_text("# coding: none\n"), "cannot be decoded"),
        (Path.unlink, "no such file"),
    ],
)
def test_nothing_is_written_if_one_file_cannot_be(analysed, change, message):
    change(analysed.root / "b.py")
    before = everything_in(analysed.root)
    with pytest.raises(InputError, match=rf"b\.py could not be fixed: {message}"):
        save_all(NEW, analysed)
    assert everything_in(analysed.root) == before


def test_an_edit_that_is_saved_while_the_drafts_are_written_stays(analysed, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: (analysed.root / "a.py").write_text("a = 7\n"))
    with pytest.raises(InputError, match="it changed"):
        save_all(NEW, analysed)
    assert everything_in(analysed.root) == {"a.py": b"a = 7\n", "b.py": b"b = 1\n"}


def test_a_draft_is_whole_on_disk_before_it_replaces_the_file(analysed, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda handle: synced.append(os.fstat(handle).st_size))
    with (analysed.root / "a.py").open() as reader:
        save_all(NEW, analysed)
        assert (synced, reader.read()) == ([6, 6], "a = 1\n")


def test_findings_about_other_text_are_not_applied(write_project, monkeypatch):
    """As when a worker process read the file before it was saved, and the parent after."""
    root, check = write_project({"train.py": RETAINING}), BatchEngine.check

    def check_the_earlier_text(engine, project, settings):
        monkeypatch.setattr(BatchEngine, "check", check)
        report = check(engine, Project(root), settings)
        (root / "train.py").write_text("# A new first line.\n" + RETAINING)
        return report

    monkeypatch.setattr(BatchEngine, "check", check_the_earlier_text)
    assert torchsleuth(root, "check", "--fix").code == 0
    assert (root / "train.py").read_text() == "# A new first line.\n" + REPAIRED


def test_a_symbolic_link_stays_one_and_a_hard_link_keeps_the_old_text(write_project):
    root = write_project({"real/a.py": "a = 1\n"})
    (root / "a.py").symlink_to("real/a.py")
    (root / "backup").hardlink_to(root / "real/a.py")
    save_all({"a.py": "a = 2\n"}, Project(root))
    assert (root / "a.py").is_symlink() and (root / "real/a.py").read_text() == "a = 2\n"
    assert (root / "backup").read_text() == "a = 1\n"


def test_mode_and_owner_are_kept_and_the_time_is_new(write_project):
    name = "a" * 252 + ".py"
    file = write_project({name: "a = 1\n"}) / name
    file.chmod(0o640)
    os.utime(file, (0, 0))
    before = file.stat()
    save_all({name: "a = 2\n"}, Project(file.parent))
    after = file.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (0o100640, before.st_uid, before.st_gid)
    assert after.st_mtime > 0


def test_an_encoding_that_would_change_other_lines_is_refused(write_project):
    saved = (
        b"# coding: cp932\n# \x87\x90\na = 1\n"  # The sign has two codes, and this is the other.
    )
    project = Project(write_project({"a.py": saved}))
    with pytest.raises(InputError, match="would change other lines"):
        save_all({"a.py": project.text("a.py").replace("1", "2")}, project)


def test_a_notebook_keeps_outputs_that_are_not_valid_text(write_project):
    def saved(code):
        text = json.dumps(notebook(code, "#! é HALF"), ensure_ascii=False, indent=1)
        return text.replace("HALF", "\\ud83d").encode()

    root = write_project({"a.ipynb": saved("a = 1")})
    save_all({"a.ipynb": Notebook(("a = 2", None))}, Project(root))
    assert (root / "a.ipynb").read_bytes() == saved("a = 2")


def test_a_full_disk_changes_nothing(write_project):
    root = write_project({"a.py": RETAINING, "b.py": RETAINING + "# more\n" * 200})
    before = everything_in(root)
    done = capped(root, "check", "--fix", largest_file=1000)
    assert (
        done.err == "torchsleuth: b.py could not be fixed: File too large. Nothing was changed.\n"
    )
    assert (done.code, everything_in(root)) == (2, before)


def test_a_file_without_write_permission_is_fixed_only_by_one_who_may_write_it(write_project):
    file = write_project({"train.py": RETAINING}) / "train.py"
    file.chmod(0o444)
    expected = (0, REPAIRED) if os.access(file, os.W_OK) else (2, RETAINING)  # Root may.
    assert (torchsleuth(file.parent, "check", "--fix").code, file.read_text()) == expected
    assert file.stat().st_mode == 0o100444


def test_a_read_only_project_and_cache_can_be_checked(write_project):
    root = write_project({**FILLER, "train.py": RETAINING, "secret.py": "a", "closed/a.py": ""})
    root.with_name("cache").mkdir(0o555)
    modes = {root / "train.py": 0o444, root / "secret.py": 0, root / "closed": 0, root: 0o555}
    for path, mode in modes.items():
        path.chmod(mode)
    checked = capped(root, "check", "--format=concise", obeys_permissions=True)
    fixed = capped(root, "check", "--fix", "train.py", obeys_permissions=True)
    for path in modes:
        path.chmod(0o700)
    assert (checked.code, checked.out[:12]) == (1, "train.py:11:")
    assert checked.err == "torchsleuth: secret.py: cannot be read: Permission denied\n"
    assert fixed.code == 2 and "train.py could not be fixed: it is read-only" in fixed.err
    assert list(root.with_name("cache").iterdir()) == []
