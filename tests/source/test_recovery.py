"""Half-typed code, and syntax that the server's own Python does not know."""

import random

import pytest
from tests.fuzz.examining import examine
from tests.source.corpus import all_programs, check_everything, in_memory, projects
from tests.support.annotated import analyze

from torchsleuth.source.notebook import Notebook
from torchsleuth.source.parsing import parse

PROGRAM = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 2)

    def forward(self, x):
        y = x.relu()
        return self.layer(y)


def main():
    net = Net()
    for step in range(3):
        net(torch.ones(2, 3))


main()
"""
FRAGMENTS = [
    *("z = ", "z = torch.", "z = torch.zeros(", "z = torch.zeros(1,", "z = [1, (2", "z = {'a':"),
    *("print('open", 'f"{z', "if", "if z >", "if z:", "for i in", "for i in range(3):", "while"),
    *("with open(", "try:", "else:", "except", "def", "def helper(", "def helper(a):", "class"),
    *("return (", "lambda", "import", "from torch import", "@", ")", "]", "z z z", "z = 1 +", "$"),
    *('"""', "  z = 1", "z = 1 \\", "type Alias[T", "def helper[T"),
]
FAULT = "torch.ones(2).view(3)"
NEWER = [
    "try: pass\nexcept* OSError: pass\nFAULT",
    "def f(*a: *Ts) -> tuple[int, *Ts]: return FAULT",
    "def f[T: (int, list[str]), *Ts, **P](x: T): return FAULT",
    "def f[Größe = int](x): return FAULT",
    "class A[\n    T,  # ]\n    U = 'a]',\n](B[T]):\n    def f[V](self): return FAULT",
    "type Rows[T = int] = list[T]; FAULT",
    "type Größe = int\ntype = 3\nFAULT",
    'print(f"é {d["é"]!r:>{d["w"]}} {{}} {d["a"] = } {FAULT.to("cpu")}")',
    'print("a" f"{f"{"é" + str(FAULT)}"}" "b")',
    "print(f'{'\\n'.join(names)}', FAULT)",
    'print(f"a {\n    FAULT  # why\n} b")',
    'print(f"{x} {\n    y\n}", FAULT)',
    'html = t"<p>{name}</p>" Rt"{x}"; FAULT',
    "try: f()\nexcept OSError, errors.Other: FAULT",
    "try: f()\nexcept* OSError, KeyError:\n    pass\nFAULT",
]


def fault_lines(facts):
    return [c.operation.location.line for c in facts.conflicts("matmul-shape-mismatch")]


@pytest.mark.parametrize(("line", "indent"), [(2, 0), (7, 8), (11, 8), (16, 4), (20, 0)])
def test_a_half_typed_line_costs_no_finding(tmp_path, line, indent):
    lost = []
    for fragment in FRAGMENTS:
        lines = PROGRAM.splitlines()
        lines.insert(line, " " * indent + fragment)
        facts = analyze(tmp_path, {"train.py": "\n".join(lines) + "\n"})
        if fault_lines(facts) != [12 + (line < 12)]:
            lost.append(fragment)
        assert all(problem.message.startswith("syntax error") for problem in facts.problems)
    assert lost == []


def test_a_half_typed_assignment_leaves_its_target_unknown(tmp_path):
    facts = analyze(tmp_path, {"train.py": PROGRAM.replace("x.relu()", "x.view(-1,")})
    assert [(problem.line, problem.message[:12]) for problem in facts.problems] == [
        (11, "syntax error")
    ]
    assert fault_lines(facts) == []


def test_any_prefix_is_analysed_without_a_crash():
    chance = random.Random(7)
    for files in chance.sample(all_programs(), 120) + list(projects().values()):
        path = chance.choice(list(files))
        examine(files | {path: files[path][: chance.randrange(len(files[path]) + 1)]})


def test_any_prefix_of_newer_syntax_keeps_the_statements_before_it():
    text = "first = 1\n" + "\n".join(NEWER)
    for end in range(len("first = 1"), len(text)):
        assert parse("a.py", text[:end])[0].tree.body[0].targets[0].id == "first", text[:end]


@pytest.mark.parametrize("source", NEWER)
def test_newer_syntax_keeps_its_findings_and_their_places(source):
    text = "import torch\n" + source.replace("FAULT", FAULT) + "\n"
    project = in_memory({"train.py": text})
    report = check_everything(project)
    assert report.problems == ()
    raised = [project.snippet(finding.raised_at) for finding in report.findings]
    assert raised == [FAULT]


def test_newer_syntax_is_read_beside_a_half_typed_line():
    text = f'import torch\nz = (\ndef f[T](d): return f"{{d["a"]}} {{ {FAULT}["b"]}}"\n'
    report = check_everything(in_memory({"train.py": text}))
    assert [problem.line for problem in report.problems] == [2]
    assert [finding.location.line for finding in report.findings] == [3]


def test_the_text_of_a_newer_f_string_is_known():
    files = {"n.json": '{"n": 3}', "train.py": "import json, torch\nd = {'k': 'n'}\n"}
    files["train.py"] += 'torch.ones(2).view(json.load(open(f"{d["k"]}.json"))["n"])\n'
    assert [f.rule for f in check_everything(in_memory(files)).findings] == [
        "reshape-size-mismatch"
    ]


@pytest.mark.parametrize(
    "cell",
    [
        "%matplotlib inline\nfiles = !ls\n!pip install \\\n  torch\ntorch.ones?",
        "pip install -q torch",
        "cd ../data",
        'text = """\n%s items"""',
        "rest = (7\n  %len([1]))",
    ],
)
def test_magics_and_what_looks_like_them_are_no_syntax_errors(cell):
    report = check_everything(in_memory({"a.ipynb": Notebook((cell, f"import torch\n{FAULT}"))}))
    assert report.problems == ()
    assert [str(finding.location) for finding in report.findings] == ["a.ipynb:cell 2:2"]


def test_columns_count_code_points(tmp_path):
    facts = analyze(
        tmp_path, {"train.py": "import torch\nbreite_ä = '😀'; torch.ones(2).view(3)\n"}
    )
    (conflict,) = facts.conflicts()
    assert conflict.operation.location.column == 17
    assert conflict.operation.span.text == "torch.ones(2).view(3)"
