"""Handles failures deep inside a library, where the user's line only started the work."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from torchsleuth.blame.guessing import Suspecting
from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.blame.suspects import Guess
from torchsleuth.findings import Finding, Location
from torchsleuth.logs import Incident
from torchsleuth.logs.incident import Frame
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span

_RUNNING = ("train", "fit", "evaluate", "validate", "test", "predict", "hyperparameter_search")
_PACKAGE = re.compile(r"(?:site|dist)-packages[/\\](?!torch[/\\]|numpy[/\\])")
_LONGEST_MESSAGE = 2000
_KEYWORD, _VALUE = 1.25, 1.5


@dataclass(frozen=True)
class Handover:
    """A library raised `message`. A `runner` is a call such as `trainer.train()`."""

    message: str
    runner: Span | None

    def suspecting(self, by_rule: Suspecting) -> Suspecting:
        """Wraps a rule's suspicions, sparing the runner's line: everything runs under it."""

        def suspect(site: Site) -> Iterator[Suspicion]:
            for found in by_rule(site):
                if found.fix or not self.is_runner(found.place or site.span.location):
                    yield found
            yield from self._named(site)

        return suspect

    def is_runner(self, place: Location | None) -> bool:
        call = self.runner
        if call is None or place is None or not place.touches(call.location):
            return False
        whole = call.location
        ends_after = (place.end_line, place.end_column) >= (whole.end_line, whole.end_column)
        return ends_after or not place.column

    def tempered(self, finding: Finding, best: Guess) -> Finding:
        """Lowers the certainty if the line was chosen only as the library's nearest input."""
        has = best.features.get
        is_known = has("known_sign", 0) >= _VALUE or has("named_by_rule")
        reach = best.reach
        if reach and reach.is_node and reach.role not in ("raises", "layer"):
            is_known = True  # The user's own operation made the operand.
        is_shown = (
            best.is_offered or has("changed") or (is_known and not self.is_runner(finding.location))
        )
        related = tuple(other for other in finding.related if not self.is_runner(other.location))
        return replace(
            finding, certainty=finding.certainty if is_shown else "unknown", related=related
        )

    def _named(self, site: Site) -> Iterator[Suspicion]:
        """Suspects a keyword or a string that the library's message names."""
        match site.node:
            case ast.keyword(str(name)) if self._says(name):
                yield Suspicion(f"the error names `{name}`", strength=_KEYWORD)
            case ast.Constant(str(text)) if self._says(text):
                yield Suspicion("the error names this value", strength=_VALUE)

    def _says(self, text: str) -> bool:
        """Whether the message names the text. A plain word counts only if it is quoted."""
        if len(text) < 2 or text not in self.message:
            return False
        word = re.escape(text)
        if re.search(r"[_/.\d]", text) and re.search(r"[A-Za-z]", text):
            return bool(re.search(rf"(?<![\w/]){word}(?![\w/])", self.message))
        return bool(re.search(rf"""['"`]{word}['"`]|^{word} is not""", self.message))


def library_frames(incident: Incident) -> tuple[Frame, ...]:
    """Returns the frames below the user's innermost one."""
    last = max((at for at, frame in enumerate(incident.frames) if frame.is_user), default=-1)
    return incident.frames[last + 1 :]


def handover_in(
    incident: Incident, site: Location, facts: Facts, *, is_unread: bool
) -> Handover | None:
    """Returns None unless a library raised. Its message is used only if no rule recognised it."""
    is_inside = any(_PACKAGE.search(frame.path) for frame in library_frames(incident))
    # A constructor that rejects a keyword fails before it has a frame.
    if not is_inside and "__init__() got an unexpected keyword" not in incident.message:
        return None
    runner = runner_at(site, facts)
    message = incident.message[:_LONGEST_MESSAGE] if is_unread else ""
    return Handover(message, runner) if runner or is_unread else None


def runner_at(site: Location, facts: Facts) -> Span | None:
    syntax = facts.syntax(site.path)
    node = syntax and (syntax.node_at if site.column else syntax.statement_at)(site)
    call = node if isinstance(node, ast.Call) else getattr(node, "value", None)
    is_runner = isinstance(call, ast.Call) and getattr(call.func, "attr", "") in _RUNNING
    return syntax.span(call) if syntax and call and is_runner else None
