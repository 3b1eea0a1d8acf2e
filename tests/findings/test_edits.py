import pytest

from torchsleuth.findings import Edit, Location, apply_edits, split_lines


def edit(line, column, end_line, end_column, text):
    return Edit(Location("a.py", line, column, end_line, end_column), text)


def test_only_line_ends_split_lines():
    assert split_lines("a\fb\u2028c\r\nd\re\n") == ["a\fb\u2028c\r\n", "d\r", "e\n"]


def test_new_lines_end_as_the_file_does_and_repeated_edits_apply_once():
    new_import = edit(1, 1, 1, 1, "import os\n")
    edits = [edit(2, 5, 2, 6, "3"), new_import, new_import]
    assert apply_edits("a = 1\r\nb = 2\r\n", edits) == "import os\r\na = 1\r\nb = 3\r\n"


def test_a_line_can_be_added_after_a_last_line_without_an_end():
    assert apply_edits("import os", [edit(2, 1, 2, 1, "import re\n")]) == "import os\nimport re\n"


def test_overlapping_edits_are_refused():
    with pytest.raises(ValueError, match="overlap"):
        apply_edits("abcdef", [edit(1, 1, 1, 4, "x"), edit(1, 3, 1, 5, "y")])
