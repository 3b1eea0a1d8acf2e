from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.engine.advice import When, suiting
from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Finding
from torchsleuth.source.facts import Facts
from torchsleuth_rules.modules.definitions import faulty_definitions
from torchsleuth_rules.modules.mistake import Mistake, MistakeRule
from torchsleuth_rules.modules.uses import misuses

NETWORK = """
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        {first}
        self.body = nn.Sequential(nn.Linear(4, 2), {activation})

    def forward(self, x):
        return self.body(x)


scores = Net()(torch.ones(3, 4))
"""
BUILT = "super().__init__()"
# torch raises these errors only for such slips, so they are diagnosed even without the source.
_ADVICE = (
    When(r"before Module\._*init", "Call `super().__init__()` first in the constructor."),
    When(
        r'is missing the required "?forward"? function',
        "Check the spelling and the indentation of `forward`. A `ModuleList` has none.",
    ),
    When(
        "is not a Module subclass",
        "Pass modules that have been built, one by one: `nn.ReLU()`, and `*layers` for a list.",
    ),
    When(
        "cannot assign .{0,80} as parameter",
        "Copy into the parameter under `torch.no_grad()`, or wrap the value in `nn.Parameter`.",
    ),
)
_GENERAL = (
    r"object (?:has no attribute|is not (?:callable|iterable|subscriptable))|has no len\(\)",
    r"\(\) (?:takes|missing|got) |must be Tensor, not|unsupported operand|invalid combination",
    r"empty parameter list|bool(?:ean)? value of Tensor|only (?:one element|integer) tensors",
)


class ModuleMisuse(MistakeRule):
    """A module is defined, built or called in a way that `nn.Module` does not allow.

    A class is used in place of a module, or a module in place of its output. A method such as
    `parameters` or `step` is not called. `super().__init__()` is missing, `forward` or `__init__`
    is misspelt or misplaced, or a comma turns a layer into a tuple. Python's error for these often
    comes much later, and names none of them.
    """

    name = "module-misuse"
    advice = _ADVICE
    signatures = (
        *(Signature(step.pattern) for step in _ADVICE),
        *(Signature(pattern, priority=1) for pattern in _GENERAL),
        Signature("", exception="^NotImplementedError$", frame="forward", priority=-3),
    )
    examples = (
        Example(
            bad=NETWORK.format(first="self.name = 'net'", activation="nn.ReLU()"),
            fixed=NETWORK.format(first=BUILT, activation="nn.ReLU()"),
            raises=r"before Module.__init__",
            near_misses=(NETWORK.format(first="nn.Module.__init__(self)", activation="nn.ReLU()"),),
        ),
        Example(
            bad=NETWORK.format(first=BUILT, activation="nn.ReLU"),
            fixed=NETWORK.format(first=BUILT, activation="nn.ReLU()"),
            raises="not a Module subclass",
            near_misses=(NETWORK.format(first=BUILT, activation="*[nn.ReLU()]"),),
        ),
    )

    def mistakes(self, facts: Facts) -> Iterator[Mistake]:
        yield from faulty_definitions(facts)
        yield from (mistake for mistake in misuses(facts) if not mistake.is_about_a_loss)

    def diagnose(self, failure: Failure) -> Finding | None:
        found = super().diagnose(failure)
        if found or not suiting(failure.incident, self.advice):
            return found
        return self.finding(failure.incident.headline, failure.site, certainty="unknown")
