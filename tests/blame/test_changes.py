"""What counts as a change, where it is, and that undoing it gives the earlier code back."""

import ast
import json
import random

import pytest
import yaml
from tests.support.samples import CHECKOUT

from torchsleuth.blame.changes import changes_between
from torchsleuth.findings import apply_edits

EARLIER = """\
class Net(nn.Module):
    def __init__(self, width):
        self.body = nn.Sequential(
            nn.Linear(4, width),
            nn.Linear(width, 8),
        )
        self.head = nn.Linear(8, 3, device='cpu')

    def forward(self, x):
        x = x.flatten(1)
        y = self.body(x)
        if y.ndim == 1: y = y[None]
        return self.head(y)
"""


def edited(*pairs):
    text = EARLIER
    for old, new in pairs:
        assert old in text
        text = text.replace(old, new)
    return text


def underlined(text, change):
    place = change.location
    assert place.line == place.end_line
    return place.line, text.splitlines()[place.line - 1][place.column - 1 : place.end_column - 1]


def undone(text, changes):
    return apply_edits(text, [edit for change in changes for edit in change.undo])


def meaning(text):
    tree = ast.parse(text)
    for node in ast.walk(tree):
        match node:
            case ast.Expr(ast.Constant(str()) as docstring):
                docstring.value = ""
    return ast.dump(tree)


@pytest.mark.parametrize(
    "pair",
    [
        ("\n", "\r\n"),
        ("    ", "\t"),
        ("x.flatten(1)\n", "(x.flatten(\n  1,\n))  # Rows.\n\n"),
        ("'cpu'", '"cpu"'),
        (": y = y[None]", ":\n            y = y[None]"),
        ("(1)\n        y", "(1); y"),
    ],
)
def test_layout_is_no_change_and_hides_none(pair):
    assert changes_between("a.py", EARLIER, edited(pair)) == []
    now = edited(pair, ("8, 3", "8, 5"))
    (change,) = changes_between("a.py", EARLIER, now)
    assert underlined(now, change) == (7, "5")
    assert change.was == "self.head = nn.Linear(8, 3, device='cpu')"
    assert change.names >= {"self.head", "head"}
    assert undone(now, [change]) == edited(pair)


def test_a_change_inside_a_long_statement_is_at_its_own_line():
    now = edited(("width, 8", "width * 2, 8"))
    (change,) = changes_between("a.py", EARLIER, now)
    assert (underlined(now, change), change.was) == ((5, "* 2"), "nn.Linear(width, 8),")
    assert undone(now, [change]) == EARLIER


def test_a_deletion_is_at_the_next_statement_and_names_what_it_bound():
    now = edited(("        x = x.flatten(1)\n", ""))
    (change,) = changes_between("a.py", EARLIER, now)
    assert (change.is_deletion, change.location.line, change.names) == (True, 10, {"x"})
    assert (change.was, undone(now, [change])) == ("x = x.flatten(1)", EARLIER)


def test_neighbours_are_separate_changes():
    now = edited(("flatten(1)\n", "flatten(0)\n        print(x)\n"), ("body(x)", "body(x.T)"))
    changes = changes_between("a.py", EARLIER, now)
    assert [underlined(now, c) for c in changes] == [(10, "0"), (11, "print(x)"), (12, ".T")]
    assert undone(now, changes[:1]) == now.replace("flatten(0)", "flatten(1)")


@pytest.mark.parametrize(
    "now",
    [
        edited(("        y = self.b", "        with torch.no_grad():\n            y = self.b")),
        edited(
            ("        x = x.flatten(1)\n", ""), ("  return", "  x = x.flatten(1)\n        return")
        ),
    ],
    ids=["wrapped", "moved"],
)
def test_what_can_only_be_undone_together_is_one_change(now):
    (change,) = changes_between("a.py", EARLIER, now)
    assert not change.is_deletion and undone(now, [change]) == EARLIER


def test_a_new_file_an_emptied_one_and_a_half_typed_one():
    assert undone(EARLIER, changes_between("a.py", "", EARLIER)) == ""
    assert meaning(undone("", changes_between("a.py", EARLIER, ""))) == meaning(EARLIER)
    assert changes_between("a.py", EARLIER, EARLIER + "f(") == []


def test_yaml_goes_by_lines():
    earlier = "model:\n  width: 8  # Wide.\n  depth: 2\n  name: 'a # b'\nlr: 0.1\n"
    now = "# Mine.\nmodel:\n    width: 16\n    name: 'a # b'\n\nlr:   0.1\n"
    width, depth = changes_between("a.yaml", earlier, now)
    assert (underlined(now, width), depth.was, depth.is_deletion) == ((3, "16"), "depth: 2", True)
    assert yaml.safe_load(undone(now, [width, depth])) == yaml.safe_load(earlier)


def test_a_new_last_item_of_json_takes_its_comma_with_it():
    earlier, now = json.dumps({"a": 1}, indent=2), json.dumps({"a": 1, "b": 2}, indent=4)
    (change,) = changes_between("a.json", earlier, now)
    assert underlined(now, change) == (3, '"b": 2')
    assert json.loads(undone(now, [change])) == {"a": 1}


def mutated(text, chance):
    """Some random edits to lines, of which those are kept that leave it Python."""
    for _ in range(chance.randint(1, 8)):
        rows = text.split("\n")
        at, other = chance.randrange(len(rows)), chance.choice(rows)
        row = rows[at]
        indent = row[: len(row) - len(row.lstrip())]
        rows[at : at + 1] = chance.choice(
            [
                [],
                [row, indent + other.strip()],
                [indent + other.strip()],
                [f"{indent}if é:", f"    {row}"],
                [f"{indent}if é: {row.strip()}"],
                [f"{row}; é = '''", "  b'''"],
                [row.removeprefix("    ")],
                [row.replace("(", "(\n 1, ", 1)],
                [row.replace(", ", " if not é else ", 1)],
                [f"{row}  # Why.", ""],
            ]
        )
        try:
            ast.parse("\n".join(rows))
        except SyntaxError:
            continue
        text = "\n".join(rows)
    return text


@pytest.mark.parametrize("seed", range(4))
def test_undoing_every_change_gives_the_earlier_code(seed):
    chance = random.Random(seed)
    files = sorted((CHECKOUT / "tests/projects").rglob("*.py"))
    for source in [*(file.read_text() for file in chance.sample(files, 20)), *[EARLIER] * 30]:
        one, other = mutated(source, chance), mutated(source, chance)
        other = chance.choice([other, other.rstrip(), other.replace("\n", "\r\n")])
        other = ast.unparse(ast.parse(other)).replace("    ", "  ") if seed == 0 else other
        for earlier, now in ((one, other), (other, one)):
            changes = changes_between("a.py", earlier, now)
            assert meaning(undone(now, changes)) == meaning(earlier), (earlier, now)
