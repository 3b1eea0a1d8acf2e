from __future__ import annotations

import difflib
import re
from collections.abc import Iterator

from torchsleuth.blame.handover import library_frames, runner_at
from torchsleuth.blame.site import Suspicion
from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding
from torchsleuth.source.facts import Facts
from torchsleuth_rules.huggingface import (
    adapters,
    columns,
    heads,
    overrides,
    padding,
    preparing,
    setups,
    vocabularies,
)
from torchsleuth_rules.huggingface.clues import (
    Contract,
    clue,
    clues_of,
    diagnosed,
    finding_from,
    foreseen,
    setup_of,
)
from torchsleuth_rules.huggingface.setups import Setup
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.literals import set_literal
from torchsleuth_rules.support.wording import listed

# Maps each library file to the part of a setup that it serves. Callers come first.
_PARTS = (
    (r"data_collator\.py", setups.COLLATOR, "collator"),
    (r"tokenization_", setups.TOKENIZER, "tokenizer"),
    (r"peft.tuners.\w+.layer", setups.ADAPTER, "adapter"),
    (r"modeling_|loss_utils", setups.MODEL, "model"),
    (r"datasets.(?:arrow_|iterable_|formatting|load)", r"datasets\.[\w.]+", "dataset"),
    (r"optimization\.py|training_args|trainer_callback|integration", setups.ARGUMENTS, "settings"),
)

_PROGRAM = """
import torch
from accelerate import Accelerator

model = torch.nn.Linear(2, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
{names} = Accelerator(cpu=True).prepare(model, optimizer)
model(torch.ones(4, 2)).sum().backward()
"""


def _other_metric(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    given = argument(setup.arguments, "metric_for_best_model")
    timings = ("runtime", "samples_per_second", "steps_per_second", "model_preparation_time")
    known = [name for name in re.findall(r"'eval_(\w+)'", found["known"]) if name not in timings]
    if given and setup.trainer and not setup.given("compute_metrics"):
        yield from clue(setup.trainer, "has no `compute_metrics`, so there is only the loss")
    else:
        written = setup.written(given) or given
        close = difflib.get_close_matches(found["metric"], known, 1, 0.5)
        edits = set_literal(setup.written(given), close[0]) if close else ()
        fix = make_fix(f"Go by `{listed(close)}`", edits, assumption="that metric was meant")
        yield from clue(written, f"evaluation reports only {listed(known)}", fix)


_CONTRACTS = (
    *padding.CONTRACTS,
    *columns.CONTRACTS,
    *adapters.CONTRACTS,
    *overrides.CONTRACTS,
    Contract(
        r"is set to 'eval_(?!loss')(?P<metric>\w+)', which is not found.{0,80}"
        r"\[(?P<known>[^\]]{0,900})",
        _other_metric,
        "the metric that chooses the best model is not computed",
    ),
)
_OF_OTHER_RULES = (*adapters.OF_OTHER_RULES, *heads.OF_OTHER_RULES, *padding.OF_OTHER_RULES)
_MISTAKEN = r"'(?:Accelerated|DataLoader)\w+' object |has no attribute '(?:step|zero_grad)'"


class LibrarySetup(Rule):
    """The parts that transformers, PEFT, TRL or accelerate are given do not fit together.

    The error comes from deep inside the library, often under `trainer.train()`, and the line to
    change is the one that made the tokenizer, the collator, the data, the adapter or the
    arguments. Typical are a tokenizer without a padding token, columns that `Trainer` drops,
    `target_modules` from another architecture, a `compute_loss` written for an older release, and
    the results of `prepare` taken in the wrong order.
    """

    name = "library-setup"
    advice = ("Take one batch from `trainer.get_train_dataloader()`, and call the model with it.",)
    signatures = (
        *(contract.signature for contract in _CONTRACTS),
        Signature(_MISTAKEN, priority=-2),
    )
    examples = (
        Example(
            bad=_PROGRAM.format(names="optimizer, model"),
            fixed=_PROGRAM.format(names="model, optimizer"),
            raises="'AcceleratedOptimizer' object is not callable",
            near_misses=(_PROGRAM.format(names="model, stepper"),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for message, clues in preparing.misused(facts):
            yield finding_from(self, message, clues)
        for train, clues in overrides.outdated(facts):
            yield from foreseen(self, overrides.OUTDATED, clues, train)
        for call, clues in padding.lacking_pad_token(facts):
            yield from foreseen(self, padding.NO_PAD_TOKEN, clues, call)

    def diagnose(self, failure: Failure) -> Finding | None:
        if finding := diagnosed(self, _CONTRACTS, failure):
            return finding
        swapped = [found for found in failure.source_findings if "order" in found.message]
        if swapped and re.search(_MISTAKEN, failure.incident.message):
            return swapped[0]
        is_plain = any(contract.match(failure) for contract in _CONTRACTS if not contract.frame)
        return super().diagnose(failure) if is_plain else None

    def clues(self, failure: Failure) -> Iterator[Suspicion]:
        _, known = clues_of(_OF_OTHER_RULES, failure)
        yield from [*vocabularies.of_lookup(failure)] or known or _part_that_raised(failure)


def _part_that_raised(failure: Failure) -> Iterator[Suspicion]:
    """Suspects the part of a trainer's setup whose library files are in the traceback."""
    facts, site = failure.facts, failure.site
    setup = setup_of(failure) if facts and site and runner_at(site, facts) else None
    paths = " ".join(frame.path for frame in library_frames(failure.incident))
    for path, kind, word in _PARTS:
        if setup and re.search(path, paths) and (part := setup.first(kind)):
            yield from clue(part, f"the error comes from the {word} made here", strength=0.75)
            return
