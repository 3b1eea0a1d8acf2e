from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Edit, Finding, Fix, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Class, Span, Tensor, tensors_in
from torchsleuth_rules.support import edits
from torchsleuth_rules.support.calls import library_name, method_owner
from torchsleuth_rules.support.dataflow import follow, last_name, own_statements, parameters
from torchsleuth_rules.support.places import (
    child,
    end_of,
    function_name,
    function_of,
    header,
    parent,
)
from torchsleuth_rules.support.scopes import assigned_values
from torchsleuth_rules.support.wording import listed

SCALING = """
import torch


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x * factor

    @staticmethod
    def backward(ctx, upstream):
        return {gradients}


Scale.apply(torch.ones(3, requires_grad=True), 2.0).sum().backward()
"""
_BASES = ("torch.autograd.Function", "torch.autograd.function.Function")
_MAY_GIVE_SEVERAL = re.compile(
    r"_.*|native_.*|unique.*|atleast_.*|.*(?:split|chunk|_backward|_cell|_stats|_tensors).*"
    r"|grad|gradient|apply|unbind|(?:cum)?(?:max|min)|aminmax|sort|topk|kthvalue|mode|(?:nan)?median"
    r"|(?:std|var)_mean|frexp|meshgrid|histogram(?:dd)?|nonzero|unravel_index|tolist|size"
    r"|svd|qr|geqrf|slogdet|lu|lu_unpack|lobpcg|\w+_lowrank|triangular_solve|lstm|gru"
)


@dataclass(frozen=True)
class _Pair:
    """The `forward` and `backward` of one Function class, and the calls of its `apply`."""

    name: str
    forward: Span
    backward: Span
    inputs: list[str]
    applied: list[Operation]

    @property
    def is_differentiated(self) -> bool:
        """Whether any output needs a gradient.

        A Function that only finds indices often has a `backward` that never runs.
        """
        made = (tensor for call in self.applied for tensor in tensors_in(call.result))
        return any(tensor.grad.requires for tensor in made)

    @property
    def needed(self) -> int:
        """How many gradients `backward` must return. Inputs left at their default need none."""
        passed = [len(call.operands) - 1 for call in self.applied]
        defaults = len(_signature(self.forward).defaults)
        return max(passed, default=len(self.inputs) - defaults)


class CustomBackwardMismatch(Rule):
    """The `backward` of a custom autograd Function does not match its `forward`.

    It takes one gradient for each output of `forward`, and returns one for each input, in the
    same order and of the same shape. An input that needs no gradient gets `None`. torch reports a
    mismatch at `loss.backward()`, far from the class.
    """

    name = "custom-backward-mismatch"
    advice = ("Return one gradient for each input of `forward`, in its order and of its shape.",)
    signatures = (
        Signature(
            r"function (?P<name>\w+?)Backward returned an incorrect number of gradients "
            r"\(expected (?P<count>\d+)"
        ),
        Signature(
            r"function (?P<name>\w+?)Backward returned a gradient different than None at "
            r"position (?P<position>\d+)"
        ),
        Signature(
            r"Function (?P<name>\w+?)Backward returned an invalid gradient at index (?P<index>\d+)",
            priority=1,
        ),
        Signature(r"(?:(?P<name>\w+)\.)?backward\(\) (?:takes|missing) \d", frame="function.py"),
        Signature("must implement (?:either )?the backward"),
    )
    examples = (
        Example(
            bad=SCALING.format(gradients="upstream * ctx.factor"),
            fixed=SCALING.format(gradients="upstream * ctx.factor, None"),
            raises="incorrect number of gradients",
            near_misses=(
                SCALING.format(gradients="upstream * ctx.factor, None, None"),
                SCALING.format(gradients="(upstream * ctx.factor,) + (None,) * 1"),
            ),
        ),
        Example(
            bad=SCALING.format(gradients="None, upstream * ctx.factor"),
            fixed=SCALING.format(gradients="upstream * ctx.factor, None"),
            raises="different than None",
            static=False,
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for pair in _pairs(facts, own=True):
            found = (*self._miscounted(pair, pair.needed), *self._misfitting(pair))
            if pair.is_differentiated:
                yield from (replace(finding, severity="error") for finding in found)
            elif not all(map(_is_nothing, _returned(pair.backward))):
                yield from (replace(finding, severity="hint") for finding in found)

    def diagnose(self, failure: Failure) -> Finding | None:
        details, headline = failure.details, failure.incident.headline
        pairs = _pairs(failure.facts, own=False) if failure.facts else ()
        named = [pair for pair in pairs if pair.name == details.get("name", pair.name)]
        for pair in named:
            count = int(details.get("count", 0))
            found = self._miscounted(pair, count) if count else self._misfitting(pair)
            results = _returned(pair.backward)
            if finding := next(found, None):
                return finding
            if results and details.keys() & {"count", "position", "index"}:
                return self._returning(pair, results, failure)
        # The names of torch's own nodes end in a number, so this node is a custom Function.
        return self.finding(headline, failure.site, certainty="unknown")

    def _returning(self, pair: _Pair, results: list[Span], failure: Failure) -> Finding:
        details, place = failure.details, results[-1]
        position = int(details.get("index") or int(details.get("position", 0)) - 1)
        parts = getattr(place.node, "elts", [place.node])
        message = f"`{pair.name}.backward` must return {details.get('count')} gradients"
        if 0 <= position < min(len(parts), len(pair.inputs)):
            place, wanted = child(place, parts[position]), f"`{pair.inputs[position]}`"
            message = (
                f"this is the gradient of {wanted}, and has another shape or device than that"
                if "index" in details
                else f"this is in the place of {wanted}, which is no tensor and needs `None`"
            )
        return self.finding(
            message,
            place.location,
            certainty="likely" if len(results) == 1 else "unknown",
            related=[Related(header(pair.forward), "its inputs set the order")],
        )

    def _miscounted(self, pair: _Pair, needed: int) -> Iterator[Finding]:
        for result in _returned(pair.backward):
            count = _count_of(result)
            if count is not None and count < needed:
                missing = listed(f"`{name}`" for name in pair.inputs[count:needed])
                yield self.finding(
                    f"`{pair.name}` takes {needed} inputs, but its `backward` returns a gradient "
                    f"for only {count}" + (f": none for {missing}" if missing else ""),
                    result.location,
                    related=[Related(header(pair.forward), "each of these needs one, or `None`")],
                    fixes=[_padded(pair, result, count, needed)],
                )

    def _misfitting(self, pair: _Pair) -> Iterator[Finding]:
        counts = {_count_of(result) for result in _returned(pair.forward)}
        signature = _signature(pair.backward)
        taken = len(parameters(pair.backward.node)) - 1
        count = counts.pop() if len(counts) == 1 else None
        if count and not signature.vararg and not taken - len(signature.defaults) <= count <= taken:
            yield self.finding(
                f"`{pair.name}.backward` takes {taken} gradients, but gets one for each of the "
                f"{count} outputs of `forward`",
                header(pair.backward),
                related=[Related(_returned(pair.forward)[0].location, "its outputs")],
            )


def _pairs(facts: Facts, *, own: bool) -> Iterator[_Pair]:
    """Yields the custom Functions. With `own`, only those the unit defines or applies."""
    applications = facts.operations("torch.autograd.Function.apply")
    for reference in facts.references(_BASES, own=own and not applications):
        cls = parent(reference.span)
        if not isinstance(cls, ast.ClassDef):
            continue
        methods = {node.name: node for node in cls.body if isinstance(node, ast.FunctionDef)}
        if not {"forward", "backward"} <= methods.keys() or not methods["forward"].decorator_list:
            continue
        forward, backward = (child(reference.span, methods[n]) for n in ("forward", "backward"))
        applied = [call for call in applications if _is_applied_by(call, cls)]
        inputs = parameters(forward.node)["setup_context" not in methods :]
        is_own = forward.file.path in facts.subjects and not _is_applied_elsewhere(forward, facts)
        if applied or is_own or not own:
            yield _Pair(cls.name, forward, backward, inputs, applied)


def _is_applied_by(application: Operation, cls: ast.ClassDef) -> bool:
    applied = application.value("class")
    return isinstance(applied, Class) and applied.span.node is cls


def _is_applied_elsewhere(forward: Span, facts: Facts) -> bool:
    """Whether a script calls this `forward`, and so knows its inputs and the right fix."""
    return facts.files[forward.file.path].function_keys.get(forward.node) in facts.called


def _signature(function: Span) -> ast.arguments:
    return next(node for node in ast.walk(function.node) if isinstance(node, ast.arguments))


def _returned(function: Span) -> list[Span]:
    ends = (node for node in own_statements(function.node) if isinstance(node, ast.Return))
    return [child(function, end.value) for end in ends if end.value is not None]


def _is_nothing(result: Span) -> bool:
    return all(
        getattr(part, "value", 0) is None for part in getattr(result.node, "elts", [result.node])
    )


def _count_of(result: Span) -> int | None:
    """The number of values in a returned expression, or None if its text does not show it."""
    if isinstance(result.node, ast.Name) and len([*assigned_values(result)]) > 1:
        return None
    value = follow(result)[-1]
    node = value.node
    if isinstance(node, ast.Tuple):
        is_whole = value == result and not any(isinstance(n, ast.Starred) for n in node.elts)
        return len(node.elts) if is_whole else None
    return 1 if _is_single(value) else None


def _is_single(value: Span) -> bool:
    """Whether the expression is surely one tensor. `+` and `*` also work on tuples."""
    node = value.node
    if isinstance(node, ast.BinOp):
        parts = [follow(child(value, part))[-1] for part in (node.left, node.right)]
        if any(isinstance(part.node, ast.Tuple | ast.List) for part in parts):
            return False
        return not isinstance(node.op, ast.Add | ast.Mult) or any(map(_is_single, parts))
    if isinstance(node, ast.Call) and not _MAY_GIVE_SEVERAL.fullmatch(last_name(node)):
        owner = method_owner(value)
        is_torch = library_name(value).rpartition(".")[0] == "torch"
        return is_torch or (owner is not None and _is_single(follow(owner)[-1]))
    function = function_of(value)
    is_gradient = function is not None and function_name(value) == "backward"
    names = parameters(function.node)[1:] if function and is_gradient else []
    return isinstance(node, ast.UnaryOp) or getattr(node, "id", "") in names


def _padded(pair: _Pair, result: Span, count: int, needed: int) -> Fix | None:
    """Appends `None` for the missing gradients.

    There is no fix if such an input is learnt, because `None` would silently leave it untrained.
    """
    given = (
        operand.value for call in pair.applied for operand in [*call.operands.values()][count:]
    )
    if any(isinstance(value, Tensor) and value.grad.requires for value in given):
        return None
    padding, node = ", None" * (needed - count), result.node
    last = child(result, node.elts[-1]) if isinstance(node, ast.Tuple) and node.elts else result
    missing = listed(f"`{name}`" for name in pair.inputs[count:needed]) or "the others"
    return edits.make_fix(
        f"Return `None` for {missing}",
        [Edit(end_of(last.location), padding)],
        assumption=f"no gradient is wanted for {missing}, and the rest are in order",
    )
