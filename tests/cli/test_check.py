import json
import os
import subprocess

import pytest
from click.testing import CliRunner
from tests.support.command import torchsleuth
from tests.support.samples import RATINGS, REPAIRED, RETAINING, notebook

from torchsleuth.cli.main import cli


def found(done):
    return [(f["rule"], f["path"], f["line"]) for f in done.json["findings"]]


def test_blames_a_line_in_another_file_than_the_one_that_raises(write_project):
    done = torchsleuth(write_project(RATINGS), "check", "--format", "json")
    (finding,) = done.json["findings"]
    assert (done.code, done.json["version"]) == (1, 1)
    assert (finding["rule"], finding["path"]) == ("class-target-range", "data.py")
    assert finding["raised_at"] == {"path": "train.py", "line": 16}
    assert [fix["safety"] for fix in finding["fixes"]] == ["unsafe", "unsafe"]


def test_text_shows_a_code_frame_and_the_fix(write_project):
    done = torchsleuth(write_project({"train.py": RETAINING}), "check")
    assert "  --> train.py:11:14\n   |\n11 | total += loss\n   |          ^^^^ still" in done.out
    assert "   - total += loss\n   + total += loss.detach()\n" in done.out
    assert done.out.endswith("Found 1 warning in 1 file. --fix repairs 1.\n")


def test_a_clean_project_exits_with_0(write_project):
    done = torchsleuth(write_project({"train.py": REPAIRED}), "check")
    assert (done.code, done.out) == (0, "Found no faults in 1 file.\n")


def test_reports_only_on_the_paths_given(write_project):
    root = write_project({"pyproject.toml": "", "a/train.py": RETAINING, "b/train.py": RETAINING})
    assert found(torchsleuth(root, "check", "--format=json", "b")) == [
        ("graph-retained", "b/train.py", 11)
    ]
    assert found(torchsleuth(root / "a", "check", "--format=json")) == [
        ("graph-retained", "train.py", 11)
    ]


def test_a_file_is_checked_as_its_importers_use_it(write_project):
    root = write_project({**RATINGS, "other/train.py": RETAINING})
    done = torchsleuth(root, "check", "--format=json", "data.py")
    assert [finding[:2] for finding in found(done)] == [("class-target-range", "data.py")]


def test_a_project_elsewhere_has_paths_from_its_own_root(write_project, tmp_path):
    root = write_project({"train.py": RETAINING})
    (tmp_path / "other").mkdir()
    done = torchsleuth(tmp_path / "other", "check", "--format=json", root)
    assert (done.json["root"], found(done)) == (str(root), [("graph-retained", "train.py", 11)])


def test_ignored_files_and_environments_are_left_out_unless_named(write_project):
    files = dict.fromkeys(["old/train.py", "env/lib/train.py", ".cache/train.py"], RETAINING)
    root = write_project({**files, "setup.py": "", ".gitignore": "old/\n", "env/pyvenv.cfg": ""})
    (root / "loop").symlink_to(root)
    assert torchsleuth(root, "check").code == 0
    assert torchsleuth(root, "check", "old").code == 1


def test_standard_input_stands_in_for_a_file(write_project):
    root = write_project({"train.py": REPAIRED})
    words = ("check", "--format=json", "--stdin-filename=train.py", "-")
    assert found(torchsleuth(root, *words, stdin=RETAINING)) == [("graph-retained", "train.py", 11)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("gone.py", None, "gone.py: no such file or folder"),
        ("weights.py", b"PK\x03\x04\x00\x00", "weights.py: a binary"),
        ("notes.txt", b"hello", "notes.txt: not a Python file"),
        ("cut.ipynb", b'{"cells": [', "cut.ipynb: not a Jupyter notebook"),
        ("latin.py", b"x = 1\ny = 2\nname = '\xe9'\n", "latin.py: cannot be decoded"),
        ("huge.py", b"#" * (4 * 2**20 + 1), "huge.py: larger than the limit of 4 MiB"),
        ("typo.py", b"import torch\ndef train(:\n", "typo.py:2:"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_message(write_project, name, content, message):
    done = torchsleuth(write_project({name: content} if content else {}), "check", name)
    assert done.code == 2
    assert done.err.startswith(f"torchsleuth: {message}") and done.err.count("\n") == 1


def test_a_bad_file_costs_only_itself(write_project):
    root = write_project({"train.py": RETAINING, "weights.py": b"\0\0"})
    done = torchsleuth(root, "check", "--format=json")
    assert found(done) == [("graph-retained", "train.py", 11)]
    assert [problem["path"] for problem in done.json["problems"]] == ["weights.py"]


SAVED_AS = {
    "plain": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "tabs": lambda text: text.replace("    ", "\t").encode(),
    "form feed": lambda text: text.replace("\n\n", "\n\f\n").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "declared": lambda text: ("# coding: latin-1\n" + text.replace("\n\n", "  # \xe9\n")).encode(
        "latin-1"
    ),
    "lone cr": lambda text: text.replace("\n", "\r").encode(),
    "declared, with lone cr": lambda text: (
        ("# coding: latin-1 \xe9\n" + text.replace("\n\n", "\n"))
        .replace("\n", "\r")
        .encode("latin-1")
    ),
    "two bytes a letter": lambda text: (
        "# coding: gbk\n" + text.replace("\n\n", "\n").replace("total", "\u5408\u8ba1")
    ).encode("gbk"),
    "newer syntax": lambda text: text.replace("\n\n", '\ntype A = f"{B["c"]}"\n').encode(),
    "non-ascii names": lambda text: text.replace("total", "\u5408\u8ba1").encode(),
}


@pytest.mark.parametrize("encode", SAVED_AS.values(), ids=SAVED_AS)
def test_fix_keeps_the_file_as_it_was_saved(write_project, encode):
    root = write_project({"my runs/train.py": encode(RETAINING)})
    file = root / "my runs/train.py"
    file.chmod(0o754)
    assert found(torchsleuth(root, "check", "--format=json")) == [
        ("graph-retained", "my runs/train.py", 11)
    ]
    assert torchsleuth(root, "check", "--fix").code == 0
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (encode(REPAIRED), 0o754)
    assert [path.name for path in file.parent.iterdir()] == ["train.py"]


def test_unsafe_fixes_need_their_flag(write_project):
    root = write_project(RATINGS)
    assert torchsleuth(root, "check", "--fix").code == 1
    assert (root / "data.py").read_text() == RATINGS["data.py"]
    assert torchsleuth(root, "check", "--fix", "--unsafe-fixes").code == 0
    assert (root / "data.py").read_text() != RATINGS["data.py"]


@pytest.mark.parametrize("encode", SAVED_AS.values(), ids=SAVED_AS)
def test_diff_changes_nothing_and_applies_as_a_patch(write_project, encode):
    root = write_project({"my runs/train.py": encode(RETAINING)})
    file = root / "my runs/train.py"
    done = CliRunner().invoke(cli, ["check", "--diff", str(root)])
    assert (done.exit_code, file.read_bytes()) == (1, encode(RETAINING))
    subprocess.run(["git", "apply"], input=done.stdout_bytes, cwd=root, check=True)
    assert file.read_bytes() == encode(REPAIRED)


@pytest.mark.parametrize("style", ["text", "json", "concise", "github", "sarif"])
def test_a_name_that_is_not_text_can_be_printed(write_project, style):
    root = write_project({os.fsdecode(b"caf\xe9\n.py"): RETAINING})
    done = torchsleuth(root, "check", f"--format={style}")
    assert done.code == 1 and "graph-retained" in done.out


def test_a_notebook_is_checked_and_fixed_across_cells(write_project):
    def saved(source):
        setup, loop = source.split("total = 0\n")
        cells = notebook(
            "#! Training", f"%pip install torch\n{setup}", f"%%time\ntotal = 0\n{loop}"
        )
        return json.dumps(cells, indent=1) + "\n"

    root = write_project({"run.ipynb": saved(RETAINING)})
    (finding,) = torchsleuth(root, "check", "--format=json").json["findings"]
    assert (finding["path"], finding["cell"], finding["line"]) == ("run.ipynb", 3, 8)
    assert " 8 | total += loss\n" in torchsleuth(root, "check").out
    assert torchsleuth(root, "check", "--fix").code == 0
    assert (root / "run.ipynb").read_text() == saved(REPAIRED)


def test_a_syntax_error_in_a_notebook_names_its_cell(write_project):
    root = write_project({"run.ipynb": json.dumps(notebook(RETAINING, "#! Next", "x = 1\nx x"))})
    message = "torchsleuth: run.ipynb:2: syntax error: invalid syntax (in cell 3)\n"
    assert torchsleuth(root, "check").err == message


def test_concise_and_github_give_a_line_per_finding(write_project):
    root = write_project({"a,b.py": RETAINING})
    concise = torchsleuth(root, "check", "--format=concise").out
    github = torchsleuth(root, "check", "--format=github").out
    assert concise.startswith("a,b.py:11:14: warning[graph-retained]: `total` keeps")
    assert github.startswith(
        "::warning title=torchsleuth (graph-retained),file=a%2Cb.py,line=11,endLine=11,col=14,"
    )
    assert concise.count("\n") == github.count("\n") == 1


def test_sarif_carries_the_rule_the_region_and_the_fix(write_project):
    document = torchsleuth(write_project({"my run.py": RETAINING}), "check", "--format=sarif").json
    (run,) = document["runs"]
    (result,) = run["results"]
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == [result["ruleId"]]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20run.py"},
        "region": {"startLine": 11, "startColumn": 14, "endLine": 11, "endColumn": 18},
    }
    (replacement,) = result["fixes"][0]["artifactChanges"][0]["replacements"]
    assert replacement["insertedContent"] == {"text": ".detach()"}
