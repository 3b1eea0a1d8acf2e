"""Patches as git, diff and models write them."""

import json
import shutil
import subprocess

import pytest
from tests.replay.processes import contents

from torchsleuth.findings import InputError
from torchsleuth.patches.applying import apply_patch
from torchsleuth.patches.parsing import decoded

SOURCE = "import os\n\nsize = 1\nwidth = 2\n\ndepth = 3\n"
WANTED = "import os\n\nsize = 1\nwidth = 20\n\ndepth = 3\n"
NAMES = "--- a/src/net.py\n+++ b/src/net.py\n"
BODY = " size = 1\n-width = 2\n+width = 20\n \n depth = 3\n"
HUNK = "@@ -3,4 +3,4 @@\n" + BODY
BOM = b"\xef\xbb\xbf"


@pytest.fixture
def root(write_project):
    return write_project({"src/net.py": SOURCE, "src/net.py.orig": SOURCE, "a.yaml": "n: 1\n"})


def patched(root, text, cwd=""):
    before = contents(root.parent)
    try:
        return apply_patch(text, root, root / cwd).files
    finally:
        assert contents(root.parent) == before


SPELLINGS = {
    "plain": NAMES + HUNK,
    "counts too low": NAMES + "@@ -3,1 +3,1 @@\n" + BODY,
    "counts too high": NAMES + "@@ -3,40 +3,41 @@ def f():\n" + BODY,
    "a wrong offset": NAMES + "@@ -300,4 +300,4 @@\n" + BODY,
    "no numbers": NAMES + "@@ ... @@\n" + BODY,
    "no hunk header": NAMES + BODY,
    "no context": NAMES + "@@ -4 +4 @@\n-width = 2\n+width = 20\n",
    "an insertion by number": NAMES + "@@ -4 +3,0 @@\n-width = 2\n@@ -4,0 +4 @@\n+width = 20\n",
    "context without its space": NAMES + "@@\nimport os\n\nsize = 1\n-width = 2\n+width = 20\n",
    "space at a line's end": NAMES + "@@\n size = 1  \n-width = 2 \n+width = 20\n",
    "no last newline": NAMES + "@@\n-width = 2\n+width = 20",
    "in a fence": f"Here it is:\n```diff\n{NAMES}{HUNK}```\n- It widens the layer.\n",
    "with a remark": f"{NAMES}{HUNK}\nThat should do.\n",
    "in a mail": f"Subject: Widen\n---\n src/net.py | 2 +-\n\n{NAMES}{HUNK}-- \n2.39.5\n",
    "no prefixes": "--- src/net.py\n+++ src/net.py\n" + HUNK,
    "dots": "--- ./src/net.py\n+++ ./src/net.py\n" + HUNK,
    "a backup": "--- src/net.py.orig\t2026-01-02 10:00:00\n+++ src/net.py\t2026-01-02\n" + HUNK,
    "a copy elsewhere": "--- src/net.py\n+++ /elsewhere/new.py\n" + HUNK,
    "two trees": "--- old/src/net.py\n+++ new/src/net.py\n" + HUNK,
    "one diff upon another": NAMES + "@@\n-width = 2\n+w\n" + NAMES + "@@\n-w\n+width = 20\n",
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_file(root, name):
    assert patched(root, SPELLINGS[name]) == {"src/net.py": WANTED.encode()}


def test_paths_start_at_the_current_folder_the_root_or_the_repository(root):
    (root.parent / ".git").mkdir()
    for path in ("net.py", "src/net.py", "project/src/net.py", root / "src/net.py"):
        text = f"--- {path}\n+++ {path}\n{HUNK}"
        assert patched(root, text, "src") == {"src/net.py": WANTED.encode()}


def test_a_prefix_may_come_before_the_folders_name_or_its_whole_path(root):
    for path in ("/project/src/net.py", root / "src/net.py"):
        assert patched(root, f"--- a{path}\n+++ b{path}\n{HUNK}") == {"src/net.py": WANTED.encode()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("patch_end", ["\n", "\r\n"])
@pytest.mark.parametrize(("mark", "end"), [(b"", "\n"), (BOM, "\r\n")])
def test_a_file_keeps_its_mark_and_line_ends(root, encoding, patch_end, mark, end):
    (root / "a.yaml").write_bytes(mark + f"n: é{end}m: 2".encode())
    text = "--- a/a.yaml\n+++ b/a.yaml\n@@\n-n: é\n+n: è\n m: 2\n+k: 3\n".replace("\n", patch_end)
    wanted = mark + f"n: è{end}m: 2{end}k: 3{end}".encode()
    assert patched(root, decoded(text.encode(encoding))) == {"a.yaml": wanted}


BEFORE = {
    "gone.py": b"x = 1\n",
    "old name.py": SOURCE.encode() * 3,
    "moved.txt": b"as it was\n",
    "crlf.py": BOM + b"a = 1\r\nb = 2\r\n",
    "run.sh": b"python\r\n",
    "marked.json": BOM + b"{}\n",
    "latin.py": b"# coding: latin-1\nname = '\xe9'\n",
    "open.csv": b"1\n2",
    "closed.sql": b"-- one\nselect 1\n",
}
AFTER = {
    "new/näme.py": SOURCE.encode() * 3 + b"more = 4\n",
    "new/moved.txt": b"as it was\n",
    "new/config.yaml": b"n: 1",
    "crlf.py": BOM + b"a = 2\r\nb = 2\r\n",
    "run.sh": b"python\n",
    "marked.json": b"{}\n",
    "latin.py": b"# coding: latin-1\nname = '\xe8'\n",
    "open.csv": b"1\n2\n3\n",
    "closed.sql": b"++ one\nselect 1",
}


@pytest.mark.parametrize(
    "options",
    ["git diff --cached", "git diff --cached --no-prefix", "git diff --cached -U0", "diff -ruN"],
)
def test_what_real_tools_write_gives_their_files(write_project, tmp_path, options):
    def run(line, cwd):
        return subprocess.run(line.split(), cwd=cwd, capture_output=True).stdout

    after = write_project({**AFTER, "new/__init__.py": b""}).rename(tmp_path / "after")
    root = write_project(BEFORE)
    wanted = dict.fromkeys(BEFORE) | AFTER
    if options.startswith("git"):
        work = shutil.copytree(root, tmp_path / "work")
        for line in ("init", "add .", "-c user.name=n -c user.email=n@localhost commit -m start"):
            run(f"git {line}", work)
        (work / ".git").rename(after / ".git")
        run("git add -A", after)
        data, wanted["new/__init__.py"] = run(options, after), b""
    else:
        data = run(f"{options} project after", tmp_path)
    assert patched(root, decoded(data)) == wanted


def test_a_notebook_is_patched_by_cell_or_as_json(root):
    cells = [{"cell_type": "code", "source": ["a = 1\n", "b = 2"]}]
    (root / "n.ipynb").write_text(json.dumps({"cells": cells}, indent=0))
    by_cell = "--- a/n.ipynb:cell 1\t\n+++ b/n.ipynb:cell 1\t\n@@\n-a = 1\n+a = 5\n"
    as_json = '--- a/n.ipynb\n+++ b/n.ipynb\n@@\n-"a = 1\\n",\n+"a = 5\\n",\n'
    for text in (by_cell, as_json):
        assert apply_patch(text, root, root).notebooks["n.ipynb"].cells == ("a = 5\nb = 2",)


REFUSED = {
    "is not a unified diff": "width = 20\n",
    "`--- a/PATH`": HUNK,
    "src/net.py: hunk 2 expects `width = 7` at line 4, which is `width = 2`": (
        NAMES + "@@\n-import os\n@@\n size = 1\n-width = 7\n+width = 20\n"
    ),
    "hunk 1 expects `height = 7`, which is not in the file": NAMES + "@@\n-height = 7\n",
    "hunk 1 expects `more` after the file's last line": NAMES + "@@\n depth = 3\n-more\n",
    "hunk 1 fits at lines 2 and 5": NAMES + "@@ -40 +40 @@\n-\n+pass\n",
    "hunk 1 seems to be in the file already": NAMES + "@@\n-size = 0\n+size = 1\n",
    "hunk 1 has no lines of context": NAMES + "@@\n+size = 4\n",
    "hunk 2 overlaps an earlier one at line 4": NAMES + HUNK + HUNK,
    "would break src/net.py:4: syntax error": NAMES + "@@\n-width = 2\n+width = (\n",
    "changes no file": NAMES + "@@\n-width = 2\n+width = 2\n",
    "other.py: no such file": "--- a/other.py\n+++ b/other.py\n" + HUNK,
    "a.yaml: the patch creates it, but it exists": "--- /dev/null\n+++ b/a.yaml\n@@\n+n: 2\n",
    "deletes it, but lacks some of its lines": "--- a/src/net.py\n+++ /dev/null\n@@\n-import os\n",
    "one of its folders is a file": "--- /dev/null\n+++ b/a.yaml/b.py\n@@\n+n = 2\n",
    "../out.py: outside the project": "--- /dev/null\n+++ b/../out.py\n@@\n+n = 2\n",
    "link/out.py: outside the project": "--- /dev/null\n+++ b/link/out.py\n@@\n+n = 2\n",
    "a binary file": "diff --git a/w.pt b/w.pt\nBinary files a/w.pt and b/w.pt differ\n",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_patch_that_does_not_apply_says_why(root, message):
    (root / "link").symlink_to(root.parent)
    with pytest.raises(InputError) as caught:
        patched(root, REFUSED[message])
    assert message in str(caught.value)
