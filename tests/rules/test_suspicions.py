"""Suspicions that need no run: each program marks the line that its finding names."""

import pytest
from tests.support.analysis import check, explain

NAN_LOG = "step 1 loss 0.5\nstep 2 loss 0.4\nstep 3 loss nan\n"
FAULTS = {
    "positions": ("Give the model 24 positions", """\
import torch
from transformers import BertConfig, BertModel
config = BertConfig(vocab_size=20, max_position_embeddings=16)  # blame
BertModel(config)(torch.randint(20, (2, 24)))
"""),
    "added-tokens": ("Resize the embeddings to the tokenizer", """\
from transformers import BertModel, BertTokenizer
tokenizer = BertTokenizer.from_pretrained("base")
model = BertModel.from_pretrained("base")
tokenizer.add_tokens(["<e1>"])  # blame
model(**tokenizer(["<e1>"], return_tensors="pt"))
"""),
    "joined-along-the-batch": ("Join along the features", """\
import torch
both = torch.cat([torch.ones(8, 4), torch.zeros(8, 4)])  # blame
torch.nn.Linear(8, 1)(both)
"""),
    "names-left-out": ("Add `case` to the list", """\
import torch
SIZES = {"word": 9, "tag": 4, "case": 2}
def embed(factors, names):
    assert len(names) == factors.size(1)
embed(torch.ones(8, 3), ["word", "tag"])  # blame
"""),
}  # fmt: skip
NANS = {
    "missing-value": """\
import pandas, torch
unused = torch.ones(3, requires_grad=True).sqrt()
rows = pandas.read_csv("rows.csv").values  # blame
torch.nn.Linear(4, 1)(torch.tensor(rows).float()).mean().backward()
""",
    "divisor": """\
import torch
vectors = torch.nn.Linear(4, 4)(torch.ones(2, 4))
unit = vectors / vectors.norm(dim=1).unsqueeze(1)  # blame
unit.mean().backward()
""",
}


def marked(program):
    return next(n for n, line in enumerate(program.splitlines(), 1) if line.endswith("# blame"))


@pytest.mark.parametrize(("title", "program"), FAULTS.values(), ids=FAULTS)
def test_the_line_and_the_fix(title, program, write_project):
    (finding,) = check(write_project({"train.py": program}))
    assert (finding.location.line, finding.fixes[0].title) == (marked(program), title)


@pytest.mark.parametrize("program", NANS.values(), ids=NANS)
def test_a_nan_is_looked_for_in_what_feeds_the_loss(program, write_project):
    (finding,) = explain(NAN_LOG, write_project({"train.py": program}))
    assert (finding.location.line, finding.certainty) == (marked(program), "unknown")


@pytest.mark.parametrize(
    ("test", "values"),
    [("x.dim() in (3, 4)", "`x.dim()` is 2"), ("len(r) + 1 == len(r)", "fails")],
)
def test_an_assertion_gives_only_values_that_say_something(test, values, write_project):
    program = f"import torch\nx, r = torch.ones(2, 5), eval('[]')\nassert {test}\n"
    (finding,) = check(write_project({"train.py": program}))
    assert finding.message.endswith(values)


def test_an_empty_array_is_called_empty_and_is_not_reduced(write_project):
    program = "import numpy as np, torch\nif np.random.rand(0, 1) < 0.5:\n    print('mix')\n"
    (finding,) = check(write_project({"train.py": program}))
    assert "(0, 1) has no elements" in finding.message
    assert not [fix for fix in finding.fixes if fix.title.startswith("Reduce")]


def test_a_suspect_without_a_known_value_names_its_way_to_the_failure(write_project):
    program = "import json\nrows = json.load(open('a'))\nfirst = rows[0]\nprint(first['x'])\n"
    log = (
        "Traceback (most recent call last):\n"
        '  File "train.py", line 4, in <module>\n'
        "    print(first['x'])\n"
        "KeyError: 'x'\n"
    )
    (finding,) = explain(log, write_project({"train.py": program}))
    assert [related.message for related in finding.related] == [
        "another suspect: `rows[0]` leads to `print(first['x'])`",
        "another suspect: `json.load(open('a'))` leads to `rows`",
    ]
