"""Faults that no rule has a scenario for, from the source and from a real traceback."""

import ast

import pytest
from tests.support.analysis import apply_fix, check, explain, places, project_at

from torchsleuth.blame import procedure
from torchsleuth.blame.experiments import texts_after
from torchsleuth.engine.engine import Engine
from torchsleuth.engine.registry import Registry
from torchsleuth.engine.rule import Rule
from torchsleuth.engine.settings import Settings, load_settings
from torchsleuth.findings import Edit, Fix

FAULTS = {
    "axis through permute and unsqueeze": """
        x = torch.randn(2, 5, 7)
        pooled = x.mean(dim=2)  # cause
        turned = pooled.unsqueeze(0).permute(1, 0, 2)
        y = nn.Linear(7, 3)(turned.relu())
        z = y + torch.randn(2, 1, 3)
        w = pooled @ x[0].t()
    """,
    "size through its arithmetic": """
        class Block(nn.Module):
            def __init__(self, width, heads):
                super().__init__()
                self.heads = heads
                self.each = width  # cause
                self.norm = nn.LayerNorm(self.each)

            def forward(self, x):
                return self.norm(x.view(len(x), self.heads, self.each))

        y = Block(12, 3)(torch.randn(5, 12))
    """,
    "subclassed layer among its siblings": """
        class Padded(nn.Conv2d):
            def forward(self, x):
                return F.conv2d(F.pad(x, (1, 1, 1, 1)), self.weight, self.bias)

        def build(given, hidden, wanted):
            first = Padded(given, hidden, 3)
            second = Padded(wanted, wanted, 3)  # cause
            return nn.Sequential(first, nn.BatchNorm2d(hidden), second, Padded(wanted, 2, 3))

        y = build(3, 8, 6)(torch.randn(2, 3, 9, 9))
    """,
    "order of sizes in another function": """
        def initial(rows, width):
            return torch.zeros(width, rows)  # cause

        cell, x = nn.GRUCell(4, 6), torch.randn(3, 4)
        state = cell(x, initial(len(x), cell.hidden_size).tanh())
    """,
    "argument that is not passed on": """
        class Block(nn.Module):
            def __init__(self, given, width=8):
                super().__init__()
                self.inner = nn.Linear(given, width)

            def forward(self, x):
                return self.inner(x)

        def build(given, width):
            block = Block(given)  # cause
            return nn.Sequential(block, nn.LayerNorm(20), nn.Linear(20, 2))

        y = build(3, 20)(torch.randn(2, 3))
    """,
    "statement after one that overwrites its input": """
        def forward(x, widen):
            x = widen(x)
            kept = x.flatten(1)  # cause
            return x.sum() + (kept * torch.ones(x.size(0), 3, 4).flatten(1)).sum()

        y = forward(torch.randn(2, 3, 4), lambda x: torch.cat([x, x, x, x, x], 1)[:, 2:])
    """,
    "step that a like line has": """
        def distances(points, centres, rows, width):
            left = points[:, None].expand(rows, rows, width).reshape(-1, width)
            right = centres[None].expand(rows, rows, width)  # cause
            return (left - right).norm(dim=-1)

        y = distances(torch.randn(5, 3), torch.randn(5, 3), 5, 3)
    """,
    "number that bears on the size in no plain way": """
        class Cells(nn.Module):
            def __init__(self, given, heads, size):
                super().__init__()
                self.heads, self.size = heads, size
                reads = heads  # cause
                self.mix = nn.Linear(3 * (given + reads) + 5, 2)

            def forward(self, x):
                x = torch.cat([x, x.new_zeros(len(x), self.heads * self.size)], 1)
                return self.mix(F.pad(x.repeat(1, 3), (0, 5)))

        y = Cells(9, 2, 6)(torch.randn(4, 9))
    """,
    "bound of a slice": """
        def halves(x):
            middle = x.shape[-1] // 2
            return x[:, :middle], x[:, middle + 1 :]  # cause

        left, right = halves(torch.randn(3, 10))
        gated = left.tanh() * right.sigmoid()
    """,
}
LAYERS = """
    narrow, wide = 4, 6
    first = nn.Linear(3, wide // 2)  # first
    hidden = first(torch.randn(2, 3))
    a = nn.Linear(wide, narrow)(hidden)  # raises
    b = nn.Linear(wide, 1)(hidden)
"""


def stops(finding):
    return [(str(stop.location), stop.value) for stop in finding.trail]


@pytest.mark.parametrize("program", FAULTS.values(), ids=FAULTS)
def test_the_cause_leads_and_its_fix_runs(program, marked, programs):
    project = marked(program)
    (found,) = check(project.root)
    failed = programs.run(project.root / "train.py")
    explained = explain(failed.log, project.root)[0]
    for finding in (found, explained):
        assert str(finding.location) == project.line("cause")
        assert finding.trail[0].location.touches(finding.location)
        assert finding.trail[-1].location.touches(finding.raised_at)
        assert finding.fixes[0].outcome is None
    apply_fix(found.fixes[0], project.root)
    assert programs.run(project.root / "train.py").error is None


def test_an_edit_that_fits_by_coincidence_is_not_offered(marked):
    project = marked("""
        def attend(x, total, depth, heads):
            each = nn.Linear(total, 7)
            for _ in range(depth):
                x = x.tanh()
            return each(x.view(len(x), heads, -1))

        y = attend(torch.randn(5, 18), 18, 3, 3)
    """)
    (found,) = check(project.root)
    texts = [edit.text for fix in found.fixes for edit in fix.edits]
    assert texts[0] == "total // heads"
    assert "total // depth" not in texts


@pytest.mark.parametrize(
    "body",
    [
        "x = widen(x); x = x.relu(); y = head(x); return y",
        "x = widen(x); y = x.mean(0); x = head(y); return x",
        "y = x; x = widen(x); return x + y",
        "x = widen(x); out['y'] = head(x); return out, x.sum()",
        "x = widen(x); if not out: return x; y = head(x); return y, x.sum()",
    ],
)
def test_no_move_leaves_a_step_out_or_changes_what_runs(body, marked):
    lines = "".join(f"    {line}\n" for line in body.split("; "))
    call = "forward(torch.randn(3, 4), nn.Linear(4, 6), nn.Linear(4, 2), {1: 2})"
    (found,) = check(marked(f"def forward(x, widen, head, out):\n{lines}{call}\n").root)
    assert not [fix for fix in found.fixes if fix.title.startswith("Move")]


@pytest.mark.parametrize(
    ("program", "burying"),
    [
        ("rows = 7; ids = torch.tensor([1, 9]); nn.Embedding(rows, 4)(ids)", "* 2"),
        ("x = torch.randn(2, 9, 4); table = torch.randn(1, 5, 4); y = x + table", "x"),
    ],
    ids=["a table that is merely larger", "an operand that is added to itself"],
)
def test_an_edit_that_buries_the_fault_is_never_made(program, burying, marked, monkeypatch):
    seen = []
    monkeypatch.setattr(procedure, "presented", lambda f, cut, found, *_: seen.extend(found) or f)
    check(marked(program.replace("; ", "\n")).root)
    texts = [g.candidate.text for suspect in seen for g in suspect.guesses if g.candidate]
    assert texts
    assert not [text for text in texts if text.endswith(burying)]


def test_a_statement_moves_with_its_comments(marked):
    program = FAULTS["statement after one that overwrites its input"]
    project = marked(program.replace("kept =", "# kept\n            kept ="))
    project.edit("    x = widen", "    # wider\n    x = widen")
    apply_fix(check(project.root)[0].fixes[0], project.root)
    moved = "# kept\n    kept = x.flatten(1)  # cause\n    # wider\n    x = widen(x)\n"
    assert moved in (project.root / "train.py").read_text()


def test_the_trail_gives_the_size_at_each_place(marked):
    (found,) = check(marked(FAULTS["order of sizes in another function"]).root)
    assert [value for _, value in stops(found)] == ["(6, 3)", "(3, 4) with (6, 3)"]


@pytest.mark.parametrize("program", FAULTS.values(), ids=FAULTS)
def test_every_small_edit_compiles(program, marked, monkeypatch):
    seen = []
    monkeypatch.setattr(procedure, "presented", lambda f, cut, found, *_: seen.extend(found) or f)
    root = marked(program).root
    check(root)
    edits = [guess.edits for suspect in seen for guess in suspect.guesses if guess.edits]
    assert len(edits) > 10
    for own in edits:
        ast.parse(texts_after(own, project_at(root))["train.py"])


def test_failures_that_one_edit_clears_are_one_finding(marked):
    project = marked(LAYERS)
    assert places(check(project.root)) == [f"matmul-shape-mismatch {project.line('first')}"]


def test_separate_faults_each_get_their_fix(marked, programs):
    project = marked(LAYERS + "    c = torch.cat([torch.ones(2, 3), torch.ones(2, 4)], dim=0)\n")
    found = check(project.root)
    assert [finding.rule for finding in found] == ["matmul-shape-mismatch", "concat-shape-mismatch"]
    for finding in reversed(found):
        apply_fix(finding.fixes[0], project.root)
    assert programs.run(project.root / "train.py").error is None


@pytest.mark.parametrize("mark", ["first", "raises"])
def test_a_comment_silences_it_at_the_cause_or_where_it_raises(mark, marked):
    project = marked(LAYERS)
    project.edit(f"# {mark}", "# torchsleuth: ignore[matmul-shape-mismatch]")
    assert places(check(project.root)) == []


class Hopeful(Rule):
    """Offers a fix that changes nothing."""

    name = "matmul-shape-mismatch"
    concerns = "size"

    def check(self, facts):
        for conflict in facts.conflicts(self.name)[:1]:
            given = conflict.operation.operands["input"]
            fix = Fix("Copy it", (Edit(given.location, f"{given.text}.clone()"),), "none")
            place = conflict.operation.location
            yield self.finding("no fit", place, raised_at=place, fixes=[fix])


def test_a_fix_that_leaves_the_violation_is_dropped(marked):
    engine = Engine(Registry({Hopeful.name: Hopeful()}))
    (found,) = engine.check(project_at(marked(LAYERS).root), Settings()).findings
    assert [fix.title for fix in found.fixes] == ["Change `wide // 2` to `wide`"]


def test_typing_elsewhere_gives_what_a_cold_check_does_for_less(marked, monkeypatch):
    project, engine, reruns = marked(FAULTS["size through its arithmetic"]), Engine(), []
    rerun = engine._analyzer.rerun
    monkeypatch.setattr(engine._analyzer, "rerun", lambda *a: reruns.append(a) or rerun(*a))
    engine.check(project_at(project.root), Settings())
    cold = len(reruns)
    project.edit("import torch\n", "import torch\n\nunrelated = 1\n")
    assert list(engine.check(project_at(project.root), Settings()).findings) == check(project.root)
    assert len(reruns) - cold < cold


def test_an_error_that_no_rule_knows_still_has_a_trail(marked, programs):
    project = marked("""
        scores = torch.randn(3, 4).flatten()  # made
        best = torch.linalg.cholesky(scores)  # raises
    """)
    (found,) = explain(programs.run(project.root / "train.py").log, project.root)
    assert found.rule == "unrecognized-error"
    assert stops(found)[-1] == (project.line("raises"), "(12,)")
    listed = [found.location, *(related.location for related in found.related)]
    assert project.line("made") in map(str, listed)


def test_a_name_that_is_bound_later_mends_nothing(marked):
    project = marked("""
        x = torch.randn(8, 10)
        a = nn.Linear(12, 4)
        b = nn.Linear(20, 4)
        y = a(x)
        z = b(x)
    """)
    found = check(project.root)
    assert sorted(finding.raised_at.line for finding in found) == [8, 9]
    assert not [e for finding in found for e in finding.evidence if "in_features" in e.message]


def test_a_comment_on_the_layer_and_an_ignore_of_the_failing_file_hold(marked):
    project = marked(
        """
        from data import rows
        layer = nn.Linear(12, 4)  # built
        layer(rows(5))
        """,
        data="def rows(width):\n    return torch.ones(8, 12 - 1)\n",
    )
    assert [finding.location.path for finding in check(project.root)] == ["data.py"]
    ignoring = '[tool.torchsleuth.per-file-ignores]\n"train.py" = ["matmul-shape-mismatch"]\n'
    (project.root / "pyproject.toml").write_text(ignoring)
    assert not Engine().check(project_at(project.root), load_settings(project.root)).findings
    project.edit("# built", "# torchsleuth: ignore[matmul-shape-mismatch]")
    assert places(check(project.root)) == []


def test_a_size_in_a_config_is_set_there_and_random_data_is_left_alone(marked):
    project = marked(
        """
        import json
        config = json.load(open("sizes.json"))
        huge = 0x{digits}
        y = nn.Linear(config["width"], 4)(torch.randn(8, 10) + huge * 0)
    """.format(digits="f" * 5000)
    )
    (project.root / "sizes.json").write_text('{\n "width": 12\n}\n')
    (found,) = check(project.root)
    assert str(found.location) == "sizes.json:2"
    assert [[edit.text for edit in fix.edits] for fix in found.fixes] == [["10"]]


def test_a_state_follows_the_short_last_batch(marked, programs):
    project = marked("""
        def train(size):
            rnn, data = nn.GRU(6, 8, batch_first=True), torch.randn(100, 5, 6)
            for start in range(0, len(data), size):
                x = data[start : start + size]
                state = torch.zeros(1, size, 8)  # cause
                rnn(x, state)

        train(16)
    """)
    found = explain(programs.run(project.root / "train.py").log, project.root)[0]
    assert str(found.location) == project.line("cause")


def test_an_empty_range_is_not_filled_from_another_axis(marked):
    (found,) = check(
        marked("""
        import numpy as np
        rows = torch.ones(1, 9)
        np.random.randint(0, rows.size(0) - 1, size=3)
    """).root
    )
    assert not [fix.title for fix in found.fixes if fix.title.startswith("Change")]


def test_an_edit_is_judged_in_the_forward_of_its_own_class(marked):
    (found,) = check(
        marked("""
        class Faulty(nn.Module):
            def forward(self):
                return torch.ones(2, 3).sum(1).squeeze(1)

        class Sound(nn.Module):
            def forward(self):
                return torch.ones(2, 3)
    """).root
    )
    assert [fix.title for fix in found.fixes if fix.title.startswith("Change")]
