"""The finding for a tensor that carries one step's graph into the next."""

from __future__ import annotations

from torchsleuth.engine.rule import Failure, Rule
from torchsleuth.findings import Finding, Related
from torchsleuth.provenance.sharing import Passes
from torchsleuth_rules.autograd.carried_values import TRUNCATED
from torchsleuth_rules.autograd.half_detached import half_detached
from torchsleuth_rules.autograd.naming import name_of
from torchsleuth_rules.autograd.two_losses import without_retention
from torchsleuth_rules.support.blame import failing_operations
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.steps import BACKWARD
from torchsleuth_rules.support.wording import code, named


def carried_finding(rule: Rule, passes: Passes, harm: str) -> Finding:
    """Builds the finding. `harm` is a clause saying what has since happened to the graph."""
    backward, half = passes.second.location, half_detached(passes)
    if half is None:
        name = name_of(passes.ways_in) if passes.ways_in else ""
        return rule.finding(carried_headline(name, harm), backward, raised_at=backward)
    fix = make_fix(
        f"Detach {code(half.kept)} as well",
        half.change and (*half.change, *without_retention(passes)),
        assumption=TRUNCATED,
    )
    user = passes.ways_in[0].user
    return rule.finding(
        carried_headline(half.kept, harm),
        half.place.location,
        raised_at=backward,
        label=f"{code(half.detached)} is detached, but {code(half.kept)} is not",
        related=[Related(user.location, "the next step takes it here")],
        fixes=[fix],
    )


def carried_headline(name: str, harm: str) -> str:
    return f"{named(name, 'a tensor')} still carries the graph of an earlier step, {harm}"


def possible_passes(failure: Failure) -> Passes | None:
    """Finds two backward passes that may share a graph.

    The run has already failed, so it is enough that they share it on some path through the source.
    """
    found = map(Passes.ending_in, failing_operations(failure, BACKWARD))
    return next((passes for passes in found if passes and passes.ways_in), None)
