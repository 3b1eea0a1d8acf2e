import json

import pytest

from torchsleuth.engine.anchoring import ProjectFiles, anchor
from torchsleuth.logs import Frame
from torchsleuth.source.project import Project

MODEL = """
class Net:
    def __init__(self):
        self.scale = 2

    def forward(self, x):
        # y = self.head(x * self.scale, mask)
        y = self.head(x * self.scale)
        return y
"""
QUOTE = "y = self.head(x * self.scale)"


@pytest.fixture
def placed(write_project):
    def place(files, *frames):
        found = anchor(frames, ProjectFiles(Project(write_project(files))))
        return [str(location) for location in found.stack], found.exact, " ".join(found.notes)

    return place


@pytest.mark.parametrize(
    "path",
    [
        "/scratch/job/src/nets/my_net.py",
        "D:\\My Work\\nets/my_net.py",
        "./my_net.py",
        "/app/nets/mynet.py",
    ],
)
def test_path_from_elsewhere(path, placed):
    frame = Frame(path, 7, "forward", "y = self.head(x self.scale)")
    assert placed({"nets/my_net.py": MODEL}, frame) == (["nets/my_net.py:7"], True, "")


def test_moved_line_is_found_and_the_revision_noted(placed):
    stack, exact, notes = placed({"net.py": MODEL}, Frame("/x/net.py", 31, "forward", QUOTE))
    assert (stack, exact) == (["net.py:7"], True)
    assert "another revision of net.py: its line 31 is line 7 here" in notes


def test_edited_line_is_a_guess_and_never_a_comment(placed):
    frame = Frame("/x/net.py", 6, "forward", "y = self.head(x * self.scale, mask)")
    stack, exact, notes = placed({"net.py": MODEL}, frame)
    assert (stack, exact, "another revision" in notes) == (["net.py:7"], False, True)


def test_same_named_files_are_not_chosen_between(placed):
    frame = Frame("/x/net.py", 7, "forward", QUOTE)
    found = placed({"a/net.py": MODEL, "b/net.py": MODEL}, frame)
    assert found == (["/x/net.py:7"], False, "/x/net.py could be a/net.py or b/net.py")


def test_the_quoted_line_tells_same_named_files_apart(placed):
    files = {"a/net.py": MODEL.replace("head", "tail"), "b/net.py": MODEL}
    assert placed(files, Frame("/x/net.py", 7, "forward", QUOTE)) == (["b/net.py:7"], True, "")


def test_the_other_frames_tell_same_named_files_apart(placed):
    files = {"a/net.py": MODEL, "b/net.py": MODEL, "b/fit.py": "run()"}
    frames = Frame("/x/fit.py", 1, "<module>", "run()"), Frame("/x/net.py", 7, "forward", QUOTE)
    assert placed(files, *frames) == (["b/fit.py:1", "b/net.py:7"], True, "")


def test_unrelated_file_of_the_same_name_is_not_blamed(placed):
    stack, exact, notes = placed({"net.py": MODEL}, Frame("/x/net.py", 3, "load", "open(path)"))
    assert (stack, exact, "another revision or project" in notes) == (["/x/net.py:3"], False, True)


def test_installed_package_is_the_users_only_when_it_is_the_project(placed):
    frame = Frame("/env/site-packages/seq/net.py", 7, "forward", QUOTE, is_user=False)
    assert placed({"vendor/__init__.py": "", "vendor/seq/net.py": MODEL}, frame)[0] == []
    assert placed({"src/seq/net.py": MODEL}, frame)[0] == ["src/seq/net.py:7"]


def test_source_line_pasted_without_its_place(placed):
    assert placed({"net.py": MODEL}, Frame("", 0, source=QUOTE))[0] == ["net.py:7"]
    assert placed({"net.py": MODEL}, Frame("", 0, source="z = other(thing)"))[0] == []


def test_frame_without_source_is_checked_by_its_function(placed):
    assert placed({"net.py": MODEL}, Frame("net.py", 3, "init")) == (["net.py:3"], True, "")
    assert placed({"net.py": MODEL}, Frame("net.py", 3, "forward"))[:2] == (["net.py:5"], False)


@pytest.mark.parametrize("path", ["Cell In[9]", "<ipython-input-9-ab>", "/tmp/ipykernel_7/12.py"])
def test_notebook_cell_is_found_by_its_text(path, placed):
    cells = [{"cell_type": "code", "source": text} for text in ("step(x)", "x = 1\nstep(x)")]
    files = {"run.ipynb": json.dumps({"cells": cells})}
    assert placed(files, Frame(path, 2, "<module>", "step(x)")) == (["run.ipynb:4"], True, "")
