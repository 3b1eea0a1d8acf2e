"""The blame procedure, which `check`, `explain` and `replay` share."""

from __future__ import annotations

from dataclasses import dataclass

from torchsleuth.blame import experiments
from torchsleuth.blame.contrast import Earlier, changes_on
from torchsleuth.blame.data import outweighs_code, with_samples
from torchsleuth.blame.experiments import Trials
from torchsleuth.blame.feedback import Feedback
from torchsleuth.blame.guessing import Guesser, Suspecting
from torchsleuth.blame.handover import Handover
from torchsleuth.blame.presenting import presented
from torchsleuth.blame.slicing import Slice
from torchsleuth.blame.suspects import ranked
from torchsleuth.blame.turns import Effort
from torchsleuth.blame.violation import Violation
from torchsleuth.findings import Finding, Witness
from torchsleuth.provenance.callbacks import HandedFlow
from torchsleuth.provenance.flow import Flow
from torchsleuth.provenance.graph import Graph
from torchsleuth.provenance.index import Index
from torchsleuth.source.facts import Facts


@dataclass(frozen=True)
class Inquiry:
    """All that is known of one failure. With `is_real`, the `trials` run the program itself."""

    graph: Graph
    violation: Violation
    facts: Facts
    witness: Witness
    suspect: Suspecting
    trials: Trials | None = None
    is_real: bool = False
    earlier: Earlier | None = None
    handover: Handover | None = None


def blamed(finding: Finding, inquiry: Inquiry) -> Finding:
    """A rule's finding, moved to the likeliest line, with only the fixes that may work."""
    finding, samples = _blamed_in_code(finding, inquiry), inquiry.graph.samples
    trials = inquiry.trials if inquiry.is_real else None
    return with_samples(finding, samples, inquiry.facts.project, trials) if samples else finding


def _blamed_in_code(finding: Finding, inquiry: Inquiry) -> Finding:
    graph, project, earlier = inquiry.graph, inquiry.facts.project, inquiry.earlier
    running = {place.path for n in graph.crash.ancestry() for place in (n.place, *n.callers)}
    handover = inquiry.handover
    flow = (HandedFlow if handover else Flow)(Index(inquiry.facts.files, running))
    cut = Slice(graph, graph.crash, inquiry.violation, flow)
    if not cut.reached:
        return finding
    changes = list(changes_on(cut, project, earlier)) if earlier else []
    suspect = handover.suspecting(inquiry.suspect) if handover else inquiry.suspect
    guesser = Guesser(finding, cut, changes, suspect, project)
    guesses = guesser.guesses()
    verdicts = {}
    is_in_data = graph.samples and outweighs_code(graph.samples) and not changes
    trials = None if is_in_data else inquiry.trials
    if trials is not None:
        feedback = Feedback(guesses, cut, guesser.edits_within)
        effort = Effort(inquiry.is_real, is_asked=inquiry.witness != "source")
        experiments.screen(guesses, trials, feedback, project, effort)
    if trials is not None and inquiry.is_real:
        verdicts = experiments.judge(guesses, trials, project)
    since = earlier.label if earlier and changes else ""
    suspects = ranked(guesses)
    finding = presented(finding, cut, suspects, verdicts, inquiry.witness, since)
    return handover.tempered(finding, suspects[0].best) if handover else finding
