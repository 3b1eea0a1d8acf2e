from __future__ import annotations

import re
from collections.abc import Iterator

from torchsleuth.blame.site import Suspicion
from torchsleuth.engine.rule import Example, Failure
from torchsleuth_rules.huggingface.clues import clue
from torchsleuth_rules.libraries.contracts.reporting import ContractRule
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.suspicions import FAIR

_EVALUATING = re.compile(r"lightning.{0,20}[/\\](?:evaluation|prediction)_loop\.py")
_NEEDS_GRADIENTS = re.compile("does not require grad|inference tensor", re.IGNORECASE)
_ENABLING = ("enable_grad", "set_grad_enabled")

_PROGRAM = """
import lightning as L
import torch


class Regressor(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 1)

    def training_step(self, batch, batch_idx):
        return self.layer(batch).square().mean()

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 10)
        return {result}


batches = torch.utils.data.DataLoader(torch.ones(4, 3), batch_size=2)
L.Trainer(max_epochs=1, barebones=True).fit(Regressor(), batches)
"""


class LightningMisuse(ContractRule):
    """A module or a callback does not do what Lightning's `Trainer` expects of it.

    The error comes from deep inside `fit`, and its traceback does not show the line to change.
    This covers a hook's parameters, what `training_step` and `configure_optimizers` return, manual
    optimization, a monitored metric that is never logged, assigning to `hparams` or `device`, and
    mixing `lightning` with `pytorch_lightning`.
    """

    name = "lightning-misuse"
    examples = (
        Example(
            bad=_PROGRAM.format(result="optimizer, scheduler"),
            fixed=_PROGRAM.format(result="[optimizer], [scheduler]"),
            raises="Unknown configuration for model optimizers",
            near_misses=(_PROGRAM.format(result="[optimizer], scheduler"),),
        ),
    )

    def clues(self, failure: Failure) -> Iterator[Suspicion]:
        """Blames a Trainer that evaluates in inference mode, which `enable_grad` does not lift."""
        facts, incident = failure.facts, failure.incident
        is_evaluating = any(_EVALUATING.search(frame.path) for frame in incident.frames)
        if facts is None or not is_evaluating or not _NEEDS_GRADIENTS.search(incident.message):
            return
        files = filter(None, map(facts.syntax, dict.fromkeys(p.path for p in failure.stack)))
        modules = [file.span(file.tree) for file in files]
        if not any(calls_in(module, *_ENABLING) for module in modules):
            return
        for trainer in (call for module in modules for call in calls_in(module, "Trainer")):
            if not arguments.argument(trainer, "inference_mode"):
                fix = edits.make_fix(
                    "Evaluate under `no_grad`",
                    arguments.add_argument(trainer, "inference_mode=False"),
                    assumption="the evaluation needs gradients",
                )
                note = "evaluates in inference mode, which `enable_grad` does not lift"
                yield from clue(trainer, note, fix, strength=FAIR)
