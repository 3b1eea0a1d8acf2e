from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related, Severity
from torchsleuth.source.facts import Facts
from torchsleuth_rules.support.edits import make_fix, replace
from torchsleuth_rules.support.places import child, header
from torchsleuth_rules.support.statements import insert_after, replace_statement
from torchsleuth_rules.support.wording import code
from torchsleuth_rules.training.counters import starved_by
from torchsleuth_rules.training.handlers import Swallow, handler_around, swallowing_handlers

_PROGRAM = """
import contextlib

import torch
from torch import nn

model = nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)


def train(batches):
    for batch in batches:
        optimizer.zero_grad()
        try:
            model(batch).pow(2).mean().backward()
        except {caught}:
            {reaction}
        optimizer.step()


def ends_well(batches):
    with contextlib.suppress(RuntimeError):
        train(batches)
        return True


train(torch.randn(5, 8, 4))
"""
_ONLY_MEMORY = 'if "out of memory" not in str(error):\n                raise'


class SwallowedStepError(Rule):
    """An exception handler hides failed training steps.

    A handler that catches everything around the forward or backward pass turns a bug into
    skipped batches. The run can drop every batch, exit with status 0 and save a checkpoint that
    has learned nothing.

    In the source this is a warning, or a hint if the handler prints the traceback and the optimizer
    does not step on the failed batch. It is an error once a run shows a swallowed exception.
    """

    name = "swallowed-step-error"
    advice = (
        "Let the error propagate, or catch only the one that is expected, such as "
        "`torch.cuda.OutOfMemoryError`.",
        "Replay to see the exception that the handler hides.",
    )
    signatures = (
        Signature(
            r"\b(?:skip(?:ping|ped)?|removed|dropp(?:ed|ing)|ignor(?:ed|ing)|discard(?:ed"
            r"|ing))\b.{0,30}\b(?:(?:mini-?)?batch|step|iteration)",
            exception="^$",
            priority=-3,
        ),
        Signature(
            r"\b(?:batch|step|iter(?:ation)?)\b.{0,200}\b(?:skip(?:ping|ped)|failed|dropped"
            r"|continuing)\b",
            exception="^$",
            priority=-3,
        ),
        Signature(
            r"\b(?:error|exception|failed) (?:in|at|on|during|processing) "
            r".{0,20}\b(?:batch|step|iter)",
            exception="^$",
            priority=-3,
        ),
    )
    explains = ("empty-statistic-division",)
    examples = (
        Example(
            bad=_PROGRAM.format(caught="Exception", reaction="pass"),
            fixed=_PROGRAM.format(caught="torch.cuda.OutOfMemoryError", reaction="continue"),
            symptom="ends_well(torch.randn(5, 8, 3))",
            near_misses=(
                _PROGRAM.format(caught="RuntimeError as error", reaction=_ONLY_MEMORY),
                _PROGRAM.format(caught="Exception", reaction="raise SystemExit(1)"),
            ),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for swallow in swallowing_handlers(facts):
            steps = ", and the optimizer then steps anyway" if swallow.step_after else ""
            # Skipping a batch and printing its traceback is deliberate and visible.
            is_open = swallow.prints_traceback and not swallow.step_after
            message = f"{_heading(swallow)} hides any error in the training step{steps}"
            yield self._finding(swallow, message, "hint" if is_open else "warning")

    def diagnose(self, failure: Failure) -> Finding | None:
        handlers = swallowing_handlers(failure.facts) if failure.facts else []
        if failure.incident.exception:
            swallow = None if failure.incident.follows else starved_by(failure, handlers)
            consequence = "hid an error in every step, so nothing was ever counted"
            return self._finding(swallow, f"{_heading(swallow)} {consequence}") if swallow else None
        notice = failure.incident.message
        swallow = max(handlers, key=lambda found: _words_printed(found, notice), default=None)
        if swallow is None or (len(handlers) > 1 and not _words_printed(swallow, notice)):
            message = "training steps fail and are skipped, and the log does not say why"
            return self.finding(message, failure.site, certainty="unknown")
        return self._finding(swallow, f"{_heading(swallow)} is skipping steps that fail")

    def accompany(self, failure: Failure) -> Finding | None:
        incident = failure.incident
        if not (incident.swallowed and incident.exception and failure.stack):
            return None
        times = f" {incident.count:,} times" if incident.count > 1 else ""
        hid = f"hid `{incident.exception}`{times}, and training went on"
        if failure.facts and failure.facts.syntax(failure.stack[0].path):
            swallow = handler_around(failure.stack, failure.facts)
            return self._finding(swallow, f"{_heading(swallow)} {hid}") if swallow else None
        if "OutOfMemory" in incident.exception or (incident.count == 1 and not incident.steps):
            return None
        # A caught traceback starts in the function that caught it.
        return self.finding(f"a handler around this line {hid}", failure.stack[0])

    def _finding(self, swallow: Swallow, message: str, severity: Severity = "warning") -> Finding:
        related = [Related(place, "an error here is hidden") for place in swallow.guarded[:1]]
        if swallow.step_after:
            related.append(Related(swallow.step_after, "steps on stale or partial gradients"))
        return self.finding(
            message,
            header(swallow.handler),
            severity=severity,
            label="the run goes on, and can end well having learned nothing",
            related=related,
            fixes=(_reraising(swallow), _narrowed(swallow)),
        )


def _heading(swallow: Swallow) -> str:
    caught = swallow.node.type
    if caught and isinstance(swallow.attempt.node, ast.With):
        return code(f"suppress({child(swallow.handler, caught).text})")
    return code(f"except {child(swallow.handler, caught).text}" if caught else "except:")


def _words_printed(swallow: Swallow, notice: str) -> int:
    texts = (n.value for n in ast.walk(swallow.node) if isinstance(n, ast.Constant))
    words = {word for text in texts for word in re.findall(r"[A-Za-z]{3,}", str(text))}
    return sum(word in notice for word in words)


def _reraising(swallow: Swallow) -> Fix | None:
    if not swallow.node.body:
        return None
    last = child(swallow.handler, swallow.node.body[-1])
    leaves = isinstance(last.node, ast.Pass | ast.Continue | ast.Return)
    return make_fix(
        "Let the error propagate",
        replace_statement(last, "raise") if leaves else insert_after(last, "raise"),
        assumption="no batch is expected to fail",
    )


def _narrowed(swallow: Swallow) -> Fix | None:
    caught = swallow.node.type
    return make_fix(
        "Catch only CUDA running out of memory",
        replace(
            child(swallow.handler, caught) if caught else None, "{torch.cuda.OutOfMemoryError}"
        ),
        assumption="the handler is there for oversized batches, and torch is 1.13 or later",
    )
