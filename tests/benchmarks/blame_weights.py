"""Fits blame's weights to labelled failures, and measures what each group of features is worth.

    python tests/benchmarks/blame_weights.py collect CASES OUT
    python tests/benchmarks/blame_weights.py fit OUT [OUT:SHARE ...] [--save]

CASES holds folders like those of tests/projects. `collect` explains and replays each, and writes
every guess to OUT. `fit` starts from the weights in use, and stays near them where the cases say
little. A SHARE below 1 counts a set for less, as one that the rules were written against should
be. The figures are cross-validated over three folds, with a case's `subject` kept in one.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path
from unittest import mock

import torch

from torchsleuth import logs
from torchsleuth.blame import procedure, weights
from torchsleuth.engine.engine import Engine
from torchsleuth.replay.replaying import run_replay
from torchsleuth.replay.request import ReplayRequest
from torchsleuth.source.project import Project

NAMES = list(weights.WEIGHTS)
GROUPS = {
    "experiments": "|".join([*weights.OUTCOME, "(un)?solved|pinned|inert|value_.*"]),
    "what failed experiments teach": "line_.*|failed_.*|(un)?solved|pinned|inert|value_.*",
    "other values for the settings": ".*_when_varied",
    "the project's idiom": "(is|was)_usual",
    "distance on the slice": "(other_)?(steps|hops)",
    "role of the operation": "passes|keeps|moves|(other_)?decides|creates|layer|unseen|raises",
    "effect on the sizes": "meets|scales|shifts|touches|fits_.*|unexplained|inverse|no_effect",
    "names": "written_nearby|unused_name|loses_.*|stranger|patches_variable|was_repeated",
    "settings and data": "top_level|edits_setting|may_dodge|hard_coded|to_one",
    "healthy twin": "off_twin|parts_from_twin|worked|raised_once",
    "what rules know": "known_.*|.*_by_rule|.*repair.*",
}
FOLDS = 3
STIFFNESS = 3.5
# Guesses this unlikely, and neither tried nor right, change no sum.
NEGLIGIBLE = -8


def collect(cases, out):
    out.mkdir(parents=True, exist_ok=True)
    for file in sorted(cases.glob("*/case.json")):
        label = json.loads(file.read_text())
        causes = {(cause["path"], cause["line"]) for cause in label["cause"]}
        with tempfile.TemporaryDirectory() as scratch:
            root = shutil.copytree(file.with_name("project"), Path(scratch).resolve() / "project")
            for mode, run in (("explain", explain), ("replay", replay)):
                guesses = [
                    [guess.line, guess.line in causes, guess.outcome, guess.odds, guess.features]
                    for guess in guesses_of(run, root)
                ]
                case = {"subject": label.get("subject", file.parent.name), "guesses": guesses}
                (out / f"{file.parent.name}.{mode}.json").write_text(json.dumps(case))


def guesses_of(run, root):
    with mock.patch.object(procedure, "presented", wraps=procedure.presented) as presented:
        run(root, Engine(), Project(root, python=sys.executable))
    suspects = presented.call_args_list[0].args[2] if presented.called else []
    return [guess for suspect in suspects for guess in suspect.guesses]


def explain(root, engine, project):
    done = subprocess.run([sys.executable, "train.py"], cwd=root, capture_output=True, text=True)
    engine.explain(logs.read_text(done.stderr, engine.recognizes), project)


def replay(root, engine, project):
    request = ReplayRequest(root, command=(sys.executable, "train.py"))
    run_replay(request, investigate=lambda seen, t: engine.explain_replay(seen, project, t))


class Cases:
    """All guesses of all cases, as one sparse table."""

    def __init__(self, folders):
        self.sets, shares, folds, rows, cells, lines = [], [], [], [], [], {}
        for folder, share in folders:
            for file in sorted(folder.glob("*.json")):
                case = json.loads(file.read_text())
                for line, is_cause, outcome, odds, features in filter(matters, case["guesses"]):
                    cells += [(len(rows), NAMES.index(n), v) for n, v in features.items() if v]
                    key = lines.setdefault((len(self.sets), *line), len(lines))
                    rows.append((len(self.sets), key, is_cause, outcome == "passed", odds > 0))
                self.sets.append(f"{folder.name} {file.suffixes[-2][1:]}")
                shares.append(share)
                folds.append(zlib.crc32(case["subject"].encode()) % FOLDS)
        self.case, self.line, self.is_cause, self.passed, self.stands = columns(rows)
        self.row, self.feature, self.value = columns(cells)
        is_forecast = torch.tensor([name in weights.FORECASTS for name in NAMES])
        self.is_spent = is_forecast[self.feature] & self.passed[self.row]
        self.shares, self.folds = torch.tensor(shares), torch.tensor(folds)
        self.case_of_line = torch.tensor([key[0] for key in lines])
        self.is_guilty = total(self.line, self.is_cause.double(), len(lines)) > 0

    def odds(self, worth, counted=True):
        return total(self.row, worth[self.feature] * self.value * counted, len(self.case)).exp()

    def odds_of_lines(self, worth):
        odds, count = self.odds(worth, ~self.is_spent) * self.stands, len(self.case_of_line)
        best = torch.zeros(count).scatter_reduce(0, self.line, odds * self.passed, "amax")
        return best + total(self.line, odds * ~self.passed, count)

    def likelihood(self, worth):
        """Of the guilty line after the experiments, and of its surviving guesses before them."""
        count, is_outcome = len(self.sets), torch.tensor([n in weights.OUTCOME for n in NAMES])
        lines, before = self.odds_of_lines(worth), self.odds(worth * ~is_outcome)
        after = share_of(self.case_of_line, lines, self.is_guilty, count)
        mends = self.is_cause & self.passed
        is_mended = total(self.case, mends.double(), count)[self.case] > 0
        wanted = torch.where(is_mended, mends, self.is_cause & self.stands)
        return (after + 3e-3).log() + (share_of(self.case, before, wanted, count) + 1e-4).log() / 2

    def places(self, worth):
        """How many lines come before the guilty one, in each case."""
        lines, count = self.odds_of_lines(worth), len(self.sets)
        guilty = lines * self.is_guilty
        best = torch.zeros(count).scatter_reduce(0, self.case_of_line, guilty, "amax")
        ahead = total(self.case_of_line, (lines > best[self.case_of_line]).double(), count)
        return torch.where(best > 0, ahead, torch.inf)

    def fitted(self, shares, kept):
        start = torch.tensor([weights.WEIGHTS[name] for name in NAMES])
        worth = start.clone().requires_grad_()
        optimizer = torch.optim.LBFGS([worth], max_iter=40, line_search_fn="strong_wolfe")

        def loss():
            optimizer.zero_grad()
            drift = STIFFNESS * (worth - start).square().sum() / 2
            value = drift - (shares * self.likelihood(worth * kept)).sum()
            value.backward()
            return value

        optimizer.step(loss)
        return worth.detach() * kept

    def cross_validated(self, without=""):
        kept = torch.tensor([not re.fullmatch(without, name) for name in NAMES])
        places = torch.zeros(len(self.sets))
        for fold in range(FOLDS):
            is_held = self.folds == fold
            places[is_held] = self.places(self.fitted(self.shares * ~is_held, kept))[is_held]
        return places


def matters(guess):
    _, is_cause, outcome, odds, _ = guess
    return is_cause or outcome or odds > torch.e**NEGLIGIBLE


def columns(rows):
    return [torch.tensor(column) for column in zip(*rows, strict=True)]


def total(groups, values, count):
    return torch.zeros(count).index_add(0, groups, values)


def share_of(groups, odds, wanted, count):
    return total(groups, odds * wanted, count) / total(groups, odds, count).clamp(min=1e-30)


def show(title, cases, places):
    counts = []
    for name in dict.fromkeys(cases.sets):
        own = places[torch.tensor([other == name for other in cases.sets])]
        counts.append(f"{name} {int((own < 1).sum())}, {int((own < 4).sum())} of {len(own)}")
    print(f"{title}: {'; '.join(counts)}", flush=True)


def fit(folders, saves):
    cases = Cases(folders)
    show("first, and among the first four", cases, cases.cross_validated())
    if not saves:
        for group, names in GROUPS.items():
            show(f"without {group}", cases, cases.cross_validated(names))
        return
    file = Path(weights.__file__)
    text = file.read_text()
    for name, worth in zip(NAMES, cases.fitted(cases.shares, 1).tolist(), strict=True):
        text = re.sub(rf'"{name}": -?[\d.]+', f'"{name}": {round(worth, 1) + 0.0}', text)
    file.write_text(text)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("verb", choices=("collect", "fit"))
    parser.add_argument("folders", nargs="+")
    parser.add_argument("--save", action="store_true", help="rewrite blame/weights.py")
    options = parser.parse_args()
    torch.set_default_dtype(torch.float64)
    if options.verb == "collect":
        collect(*map(Path, options.folders))
    else:
        given = (folder.partition(":") for folder in options.folders)
        fit([(Path(name), float(share or 1)) for name, _, share in given], options.save)


if __name__ == "__main__":
    main()
