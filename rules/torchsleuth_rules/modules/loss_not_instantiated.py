from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Finding
from torchsleuth.source.facts import Facts
from torchsleuth_rules.modules.mistake import Mistake, MistakeRule
from torchsleuth_rules.modules.uses import misuses, not_instantiated
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.clashes.programs import program
from torchsleuth_rules.support.places import is_quoted, raised_statement

_DATA = "scores, labels = nn.Linear(4, 3)(torch.ones(2, 4)), torch.tensor([0, 2])"


class LossNotInstantiated(MistakeRule):
    """A loss's class is called with the tensors, in place of a loss built from it.

    `nn.MSELoss(output, target)` takes the two for its settings, and fails as it asks whether one
    of them is true. Build the loss first, as `nn.MSELoss()`, or call the function `F.mse_loss`.
    """

    name = "loss-not-instantiated"
    advice = ("Build the loss once, as in `criterion = nn.MSELoss()`, and then call that.",)
    signatures = (
        Signature(
            r"(?P<built>bool(?:ean)? value of Tensor)",
            frame="legacy_get_string|_reduction",
            priority=2,
        ),
        Signature(r"\w{0,40}Loss'? object has no attribute|unsupported operand.{0,80}Loss"),
        Signature(r"init_*\(\) takes |bool(?:ean)? value of Tensor", priority=-3),
    )
    examples = (
        Example(
            bad=program(_DATA, "criterion = nn.CrossEntropyLoss", "criterion(scores, labels)"),
            fixed=program(_DATA, "criterion = nn.CrossEntropyLoss()", "criterion(scores, labels)"),
            raises="Boolean value of Tensor",
            near_misses=(program(_DATA, "nn.CrossEntropyLoss(torch.ones(3))(scores, labels)"),),
        ),
        Example(
            bad=program(_DATA, "nn.MSELoss(scores, scores + 1, reduction='sum').backward()"),
            fixed=program(_DATA, "nn.MSELoss(reduction='sum')(scores, scores + 1).backward()"),
            raises="Boolean value of Tensor",
        ),
    )

    def mistakes(self, facts: Facts) -> Iterator[Mistake]:
        return (mistake for mistake in misuses(facts) if mistake.is_about_a_loss)

    def diagnose(self, failure: Failure) -> Finding | None:
        """Falls back on the traceback, which shows that a loss's constructor was given tensors."""
        found = super().diagnose(failure)
        if found or "built" not in failure.details:
            return found
        statement = raised_statement(failure)
        calls = [call for call in calls_in(statement) if len(getattr(call.node, "args", ())) > 1]
        if len(calls) == 1 and not is_quoted(calls[0]):
            place, message, fix = not_instantiated(calls[0], "Loss", ())
            return self.finding(message, place, fixes=[fix])
        return self.finding("a loss's class is given the tensors here", failure.site)
