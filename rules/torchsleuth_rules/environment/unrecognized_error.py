from __future__ import annotations

import re
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Failure, Rule, Signature
from torchsleuth.findings import Finding
from torchsleuth_rules.environment.odd_values import SORTS, odd_values
from torchsleuth_rules.support.observed import operand_evidence

_LONGEST_HEADLINE = 240
_NEXT_STEPS = (
    ("^FileNotFoundError", "Check the path against the folder that the command runs in."),
    ("^ModuleNotFoundError", "Install the package into the interpreter that runs the training."),
    (
        "No space left on device|Disk quota exceeded",
        "Free some disk space, or keep fewer checkpoints.",
    ),
    ("TIME LIMIT|_RUNLIMIT|PREEMPTION", "Resume from the last checkpoint, or ask for more time."),
    (
        "ChildFailedError|CalledProcessError|ProcessExitedException|^srun: error|by peer",
        "This only reports that another process failed. Its error is earlier, or in its own log.",
    ),
    (
        "must be Tensor, not tuple|'tuple' object has no attribute '(?:dim|size|shape)'",
        "Recurrent and attention layers return a tuple. Unpack it, which `Sequential` does not do.",
    ),
    (
        r"(?:must be Tensor, not|but got|got \() ?numpy\.ndarray",
        "Convert the array first, with `torch.as_tensor(array, dtype=torch.float32)`.",
    ),
    ("stride in the given numpy array is negative", "Call `copy()` on the flipped array first."),
    (
        "optimize a non-leaf Tensor",
        "Create the tensor on its device, and set `requires_grad` last: `to()` makes a new one.",
    ),
    (
        r"graph leaves\) support the deepcopy",
        "A module keeps a computed tensor. Store it with `detach()`, or copy the `state_dict()`.",
    ),
    (
        "[Ii]nference tensor",
        "Use `torch.no_grad()`, not `inference_mode()`, where the results are trained on later.",
    ),
    ("^(?:Syntax|Indentation|Tab)Error", "Correct the syntax: Python cannot read this code."),
    (
        "^the traceback ends before",
        "Include the last line of the traceback, which names the error.",
    ),
)


class UnrecognizedError(Rule):
    """An error that no other rule knows.

    Its operands are still followed back, and a replay still tries small edits. An error that names
    the sort of value, such as None or a tuple, is traced to what makes one, and a missing
    attribute to the line that sets it. Unless these find a likelier line, it is reported at the
    innermost line of your own code in its traceback.
    """

    name = "unrecognized-error"
    concerns = "any"
    advice = ("Replay to see the values on the failing line.",)
    signatures = tuple(Signature(pattern, priority=-9) for pattern in SORTS)

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        return odd_values(site)

    def diagnose(self, failure: Failure) -> Finding | None:
        observation, headline = failure.observation, failure.incident.headline
        advice = [text for sign, text in _NEXT_STEPS if re.search(sign, headline)]
        if observation and not advice:
            advice = ["Follow the value that is wrong back to the line that made it."]
        return self.finding(
            headline
            if len(headline) <= _LONGEST_HEADLINE
            else f"{headline[:_LONGEST_HEADLINE]}...",
            failure.site,
            certainty="unknown",
            evidence=operand_evidence(observation),
            advice=advice,
        )
