from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.advice import When
from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.provenance.sharing import Passes
from torchsleuth.source.facts import Conflict, Facts
from torchsleuth.source.values import Span, Tensor
from torchsleuth_rules.autograd.carried_states import (
    carried_finding,
    carried_headline,
    possible_passes,
)
from torchsleuth_rules.autograd.carried_values import carried_suspicions
from torchsleuth_rules.autograd.naming import (
    assigned_name,
    made_name,
    name_at,
    result_name,
    spans_of,
)
from torchsleuth_rules.autograd.two_losses import fix_for, place_of, recomputing, shared_depth
from torchsleuth_rules.autograd.writes import (
    ONLY_READ,
    Write,
    is_stored_item,
    is_write,
    write_at,
    write_of,
)
from torchsleuth_rules.support import observed
from torchsleuth_rules.support.blame import amended, apart_from, failing_operations, report
from torchsleuth_rules.support.edits import append_call, make_fix
from torchsleuth_rules.support.names import short_name
from torchsleuth_rules.support.places import in_same_function, is_part_of, span_at, statement_of
from torchsleuth_rules.support.wording import callee, code, named, shape_text

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Origin, Overwrite

_STEP = "Optimizer.step"
_CHANGED_SINCE = "whose weights {} has changed since"
_STEP_ADVICE = (
    "Call every `backward()` that needs these weights before the optimizer steps, or run the "
    "forward pass again after the step.",
)

_PROGRAM = """
import torch
from torch import nn

x = nn.Linear(4, 6)(torch.randn(8, 4))
{body}
x.sum().backward()
"""


def _example(bad: str, fixed: str, raises: str, *near_misses: str) -> Example:
    bad, fixed, *others = (_PROGRAM.format(body=body) for body in (bad, fixed, *near_misses))
    return Example(bad, fixed, raises, near_misses=tuple(others))


class InplaceAutograd(Rule):
    """A tensor that the backward pass needs is overwritten in place.

    Operations save tensors to compute their gradients later. `+=`, `*=`, slice assignment,
    `inplace=True` and methods ending in `_` overwrite them, also through views. The error comes
    at `backward()`, long after the line that wrote.

    An optimizer's step is such a write too. A loss that was computed before the step must be
    computed after it, or be detached from the weights that changed. With `retain_graph=True`, a
    recurrent state that is not wholly detached also ends in this error.
    """

    name = "inplace-autograd"
    concerns = "storage"
    advice = (
        "Replace the in-place write with its out-of-place form, such as `x = x * y` for `x *= y`.",
        When(
            r"needed for gradient",
            "Replay to see both the line that saved the tensor and the line that overwrote it.",
        ),
        When(
            r"needed for gradient",
            "With two losses, call both `backward()` before either optimizer steps.",
        ),
    )
    signatures = (
        Signature(
            r"modified by an in-?place operation(?:: \[(?P<type>[\w.]+) \[(?P<shape>[\d, "
            r"]*)\]\](?:, which is output (?P<output>\d+) of (?P<producer>[\w:]+),)? is at "
            r"version (?P<version>\d+); expected version (?P<expected_version>\d+))?",
            operations=("backward",),
        ),
        Signature(
            "(?P<leaf>leaf) Variable that requires grad (?:has been|is being) used in an "
            "in-?place operation"
        ),
        Signature("(?P<leaf>leaf) variable has been moved into the graph interior"),
        Signature(
            r"Output (?P<output>\d+) of (?P<producer>\w+) is a view and (?:is being|its "
            r"base or another view of its base has been) modified in-?place"
        ),
    )
    examples = (
        _example(
            "x = torch.sigmoid(x)\nx *= 2",
            "x = torch.sigmoid(x)\nx = x * 2",
            "modified by an inplace operation",
            "x *= 2\nx += 1",
            "x = torch.sigmoid(x).clone()\nx *= 2",
            "x = nn.ReLU(inplace=True)(x)",
        ),
        _example(
            "x = torch.tanh(x)\nx[:, 0] = 0",
            "x = torch.tanh(x).clone()\nx[:, 0] = 0",
            "modified by an inplace operation",
        ),
        _example(
            "x = nn.Sequential(nn.Sigmoid(), nn.Dropout(0.1, inplace=True))(x)",
            "x = nn.Sequential(nn.Sigmoid(), nn.Dropout(0.1))(x)",
            "modified by an inplace operation",
        ),
        _example(
            "q, k = x.chunk(2, dim=1)\nq.mul_(0.5)\nx = q * k",
            "q, k = x.chunk(2, dim=1)\nq = q.mul(0.5)\nx = q * k",
            "is a view and is being modified inplace",
        ),
        _example(
            "w = torch.ones(6, requires_grad=True)\nw -= 0.1\nx = x * w",
            "w = torch.ones(6, requires_grad=True)\nwith torch.no_grad():\n    w -= 0.1\nx = x * w",
            "leaf Variable that requires grad",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for conflict in facts.conflicts(self.name):
            passes = Passes.of(conflict)
            yield self._stepped(conflict, passes) if passes else self._from_source(conflict)

    def diagnose(self, failure: Failure) -> Finding:
        seen = failure.observation
        overwrite = seen.overwrite if seen else None
        if overwrite and overwrite.written_by:
            return self._from_replay(failure, overwrite, overwrite.written_by)
        is_at_backward = "version" in failure.details or "modified by" in failure.incident.message
        if failure.suspects:
            # The operand of `backward()` is the loss, which is not the tensor at fault.
            evidence = [] if is_at_backward else observed.operand_evidence(seen)
            return amended(failure.suspects[0], evidence=evidence)
        if is_at_backward and (carried := self._carried(failure)):
            return carried
        if is_at_backward:
            shape = failure.details.get("shape")
            tensor = f"a tensor of shape ({shape})" if shape else "a tensor"
            producer = re.sub(r"Backward\w*$", "", failure.details.get("producer") or "")
            tensor += f" from `{producer}`" if producer else ""
            message = f"{tensor} that the backward pass needs was overwritten in place"
            return self.finding(message, failure.site, certainty="unknown")
        return amended(self._forbidden(failure), evidence=observed.operand_evidence(seen))

    def _stepped(self, conflict: Conflict, passes: Passes) -> Finding:
        """Reports an optimizer step that changes weights between two backward passes."""
        step, saver = conflict.others
        if passes.is_repeat:
            return carried_finding(self, passes, _CHANGED_SINCE.format(code(step.span)))
        depth = min(shared_depth(saver, passes.second), len(saver.context.stack))
        call = spans_of(saver)[depth]
        fix = fix_for(passes)
        place = place_of(fix, step.span)
        related = [
            Related(step.location, "the weights change here"),
            Related(call.location, "this call saves them for the backward pass"),
            Related(passes.second.location, "the backward pass needs them here"),
        ]
        message = _step_headline(step.span, call, result_name(saver, depth))
        advice = () if fix else _STEP_ADVICE
        return report(self, conflict, message, place, related=related, fixes=[fix], advice=advice)

    def _carried(self, failure: Failure) -> Finding | None:
        """Reports a graph that `retain_graph` keeps across a step on some path in the source."""
        passes = possible_passes(failure)
        if passes is None or not (passes.is_repeat and passes.steps):
            return None
        if "retain_graph" not in passes.first.operands:
            return None
        return carried_finding(self, passes, _CHANGED_SINCE.format(code(passes.steps[0].span)))

    def _from_source(self, conflict: Conflict) -> Finding:
        writer = conflict.others[0] if conflict.others else conflict.operation
        write, tensor = write_of(writer), writer.written
        related = [Related(writer.location, "it is overwritten here")]
        saved_at = conflict.others[-1].location if conflict.others else None
        is_leaf = conflict.variant in ("leaf", "view-of-leaf")
        if is_leaf:
            message = _leaf_headline(write)
        elif tensor and tensor.view and not conflict.others:
            message = _view_headline(write, tensor.view.origin.span)
            related.append(Related(tensor.view.origin.location, "these views share one tensor"))
        else:
            saver = conflict.others[-1]
            name = saver.layer.name if saver.layer else short_name(saver)
            message = _saved_headline(write, name, name_at(writer, tensor) if tensor else "")
            related.append(Related(saver.location, f"`{name}` saves it here"))
            related.append(Related(conflict.operation.location, "the backward pass needs it here"))
        return report(
            self,
            conflict,
            message,
            write.span.location,
            # A deliberate state update may be right, with the saver needing a copy instead.
            sure_of_line=bool(tensor and writer.context.grad_enabled and tensor.role != "buffer"),
            label="writes in place",
            related=related,
            fixes=[_saving_a_copy(conflict), *write.fixes(is_leaf=is_leaf, saved_at=saved_at)],
            advice=_STEP_ADVICE if writer.name == _STEP else (),
        )

    def _from_replay(self, failure: Failure, overwrite: Overwrite, writer: Origin) -> Finding:
        layer = writer.layer.constructed_at if writer.layer and not writer.direct else None
        write = write_at(failure.facts, writer.location, layer)
        saver, tensor = overwrite.saved_by, overwrite.tensor
        if write and tensor and tensor.operation == "parameter":
            write = replace(write, to_weight=True)
        location = write.span.location if write else writer.location
        saved_by = saver.operation if saver else ""
        related = [
            observed.related_at(writer.location, "it is overwritten here"),
            observed.related_at(saver.location if saver else None, f"`{saved_by}` saves it here"),
            observed.related_at(tensor.location if tensor else None, "it is made here"),
        ]
        shape = f"the {tensor.dtype} {shape_text(tensor.shape)} result" if tensor else "a result"
        made = f"{shape} of `{tensor.operation}`" if tensor else shape
        story = f"`{saved_by}` saved {made}, and `{writer.operation}` then changed it"
        if write and write.is_step:
            finding = self._replayed_step(failure, write.span, saver)
            return amended(finding, evidence=[observed.seen(story)])
        name = made_name(failure.facts, tensor, write.span) if write else ""
        return self.finding(
            _saved_headline(write, saved_by, name),
            location,
            certainty="proven" if write and writer.grad_enabled else "likely",
            label="writes in place",
            related=apart_from(location, related),
            evidence=[observed.seen(story)],
            fixes=write.fixes(saved_at=saver.location if saver else None) if write else (),
        )

    def _replayed_step(self, failure: Failure, step: Span, saver: Origin | None) -> Finding:
        """Reports a replay in which the write was an optimizer step.

        A finding from the source is preferred, because it knows what each optimizer trains.
        """
        if known := next(iter(failure.suspects), None) or self._carried(failure):
            return known
        graph = failure.observation.freed_graph if failure.observation else None
        if graph and graph.kept:
            message = carried_headline(graph.kept.name, _CHANGED_SINCE.format(code(step)))
            return self.finding(message, failure.site)
        places = (saver.location, *saver.callers) if saver else ()
        calls = [call for place in places if (call := span_at(failure.facts, place))]
        call = next((c for c in calls if in_same_function(c, step)), next(iter(calls), None))
        backward = span_at(failure.facts, failure.site)
        fix = recomputing(step, backward, [call.location]) if call and backward else None
        return self.finding(
            _step_headline(step, call, assigned_name(call)),
            step.location,
            related=[Related(call.location, "this call saves the weights")] if call else [],
            fixes=[fix],
            advice=() if fix else _STEP_ADVICE,
        )

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        """With no recorded write, suspects any on the slice that fits the shape in the log."""
        if site.cut.graph.reuse is not None:
            yield from carried_suspicions(site)
        details, form = site.violation.details, site.reach.node.form
        if site.cut.graph.events or "version" not in details or form.requires_grad is False:
            return
        span = statement_of(site.span) if is_stored_item(site.span) else site.span
        if span is None or not is_write(span):
            return
        sizes = [int(size) for size in re.findall(r"\d+", details.get("shape", ""))]
        if site.reach.is_node and form.shape is not None:
            pairs = zip(form.shape, sizes, strict=False)
            if len(form.shape) != len(sizes) or any(own not in (None, n) for own, n in pairs):
                return
        yield Suspicion("writes in place", next(iter(Write(span).fixes()), None), span.location)

    def _forbidden(self, failure: Failure) -> Finding:
        """Reports a write that torch refuses at once, so the line that raised is the writer."""
        writer = next((o for o in failing_operations(failure) if o.written), None)
        write = write_of(writer) if writer else write_at(failure.facts, failure.site)
        is_leaf = "leaf" in failure.details
        return self.finding(
            _leaf_headline(write) if is_leaf else _view_headline(write, None),
            write.span.location if write else failure.site,
            certainty="likely" if write else "unknown",
            fixes=write.fixes(is_leaf=is_leaf) if write else (),
        )


def _saving_a_copy(conflict: Conflict) -> Fix | None:
    """Clones the saved tensor, for state updated without gradients, such as a key queue."""
    if not conflict.others or conflict.others[0].context.grad_enabled is not False:
        return None
    written, saver = conflict.others[0].written, conflict.others[-1]
    for value, span in saver.operands.values():
        if (
            is_part_of(span, saver.span)
            and written
            and isinstance(value, Tensor)
            and value.storage is written.storage
        ):
            return make_fix(
                f"Read a copy of {code(span)}", append_call(span, "clone()"), assumption=ONLY_READ
            )
    return None


def _subject(write: Write | None) -> str:
    return code(write.target) if write and write.target else "a tensor"


def _step_headline(step: Span, call: Span | None, result: str) -> str:
    weights = f"the weights of {callee(call)}" if call else "weights"
    return (
        f"{code(step)} changes {weights} after {named(result, 'a loss')} is computed with them, "
        "and before its backward pass"
    )


def _saved_headline(write: Write | None, saver: str, name: str) -> str:
    """Builds the headline. `name` names the tensor if the write does not, as with a layer."""
    needed = f"that `{saver}` saved for the backward pass" if saver else "that backward needs"
    if write and write.is_step:
        return f"{code(write.span)} changes weights {needed}"
    if write and write.target:
        return f"{_subject(write)} is overwritten in place, but holds values {needed}"
    values = f"the values of {code(name)}" if name else "values"
    return f"{code(write.span) if write else 'an in-place operation'} overwrites {values} {needed}"


def _leaf_headline(write: Write | None) -> str:
    return f"{_subject(write)} is a leaf that requires grad, so it cannot be changed in place"


def _view_headline(write: Write | None, split: Span | None) -> str:
    maker = f"that {code(split)} returns" if split else "of one tensor"
    return f"{_subject(write)} is one of several views {maker}, so it cannot be changed in place"
