"""Experiments without a replay: the interpreter runs the edited source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping

from torchsleuth.findings import Outcome, Setback
from torchsleuth.provenance.variables import size_of
from torchsleuth.source.facts import Facts
from torchsleuth.source.project import Project
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.trace import Conflict, Operation, Trace
from torchsleuth.source.values import Number, Unknown, tensors_in
from torchsleuth.source.values.describing import describe

Rerun = Callable[[Mapping[str, str], Callable[[Conflict], bool]], Facts]
# For each conflict, the edits that did not clear it, with the interpreter steps that each cost.
Memory = dict[object, dict[object, tuple[Outcome, Setback | None, float]]]

_STEPS_OF_A_PARSE = 0.015  # The cost of parsing one character, in interpreter steps.
_KNOWN_SHARE = 0.9
_MOST_REMEMBERED = 32


class Rereading:
    """Has the methods of `Trials`, but gives no verdicts: only a real run earns one.

    `dependent` are the later conflicts that share an origin with this one, and may go with it.
    While someone types, an edit that has failed is not tried again unless an operation changes.
    """

    def __init__(
        self, conflict: Conflict, rerun: Rerun, steps: float, project: Project, memory: Memory
    ) -> None:
        self._conflict, self._rerun, self._project = conflict, rerun, project
        self.steps_left, self.has_passed = steps, False
        self._setback: Setback | None = None
        failing = conflict.operation
        self._trace = failing.trace
        self._so_far = self._trace.operations[: failing.order + 1]
        own = _origins(conflict)
        later = (c for c in self._trace.conflicts if c.operation.order > failing.order)
        self.dependent = {c for c in later if own & _origins(c)}
        others = (c for c in self._trace.conflicts if c not in self.dependent)
        self._tolerated = {_key(c) for c in others} - {_key(conflict)}
        everything = (_known(self._trace.operations), *(c.message for c in self._trace.conflicts))
        digest = _digest(self._trace)
        identity = (self._trace.path, _key(conflict), failing.order, everything, digest)
        if identity not in memory and len(memory) >= _MOST_REMEMBERED:
            del memory[next(iter(memory))]
        self._failures = memory.setdefault(identity, {})

    def screen(self, texts: Mapping[str, str]) -> Outcome:
        change = tuple((p, *_difference(self._project.text(p), text)) for p, text in texts.items())
        outcome, self._setback, steps = self._failures.get(change) or self._try(texts)
        self.steps_left -= steps
        self.has_passed |= outcome == "passed"
        if outcome != "passed":
            self._failures[change] = outcome, self._setback, steps
        return outcome

    def _try(self, texts: Mapping[str, str]) -> tuple[Outcome, Setback | None, float]:
        facts = self._rerun(texts, self._is_news)
        steps = sum(trace.steps for trace in facts.traces)
        return *self._outcome(facts), steps + _STEPS_OF_A_PARSE * sum(map(len, texts.values()))

    def _outcome(self, facts: Facts) -> tuple[Outcome, Setback | None]:
        trace = next((t for t in facts.traces if _entry(t) == _entry(self._trace)), None)
        if trace is None or len(trace.problems) > len(self._trace.problems):
            return "not-reached", None
        news = next(filter(self._is_news, trace.conflicts), None)
        if news is not None:
            failing = self._conflict.operation
            is_later = news.operation.order > failing.order
            is_there = news.operation.location.touches(failing.location)
            is_same = is_there or _key(news)[:-1] == _key(self._conflict)[:-1]
            outcome: Outcome = "next-failure" if is_later and not is_same else "reproduced"
            return outcome, self._compare(news, trace)
        return "passed" if self._is_cleared(trace) else "not-reached", None

    def _compare(self, news: Conflict, trace: Trace) -> Setback:
        failing = self._conflict.operation

        def runs(operations: list[Operation]) -> int:
            return sum(_place(operation) == _place(failing) for operation in operations)

        gained = runs(trace.operations[: news.operation.order + 1]) - runs(self._so_far)
        if gained or _place(news.operation) != _place(failing):
            return Setback("earlier" if gained < 0 else "later")
        return Setback("then", _disagreement(self._conflict), _disagreement(news))

    def _is_news(self, conflict: Conflict) -> bool:
        return not conflict.operation.context.speculative and _key(conflict) not in self._tolerated

    def _is_cleared(self, trace: Trace) -> bool:
        """Whether the operation still runs, with values that are as well known as before."""
        failing = self._conflict.operation
        allowed = _unknowns(failing)

        def times_seen(operations: list[Operation]) -> int:
            there = (op for op in operations if _place(op) == _place(failing))
            return sum(_unknowns(op) <= allowed for op in there)

        is_seen = times_seen(trace.operations) >= times_seen(self._so_far)
        is_whole = _known(trace.operations) >= _KNOWN_SHARE * _known(self._so_far)
        return is_seen and is_whole and _raises(trace) <= _raises(self._trace)

    def setback(self) -> Setback | None:
        """How the latest screen failed, if it did."""
        return self._setback

    def judge(self, texts: Mapping[str, str]) -> Outcome:
        return self.screen(texts)

    def may_screen(self) -> bool:
        return self.steps_left > 0

    def may_judge(self) -> bool:
        return False

    def report(self, message: str) -> None:
        pass


def _entry(trace: Trace) -> object:
    """Many classes of a file have a `forward`, so the name alone would not do."""
    entry = trace.entry
    keys = entry.file.function_keys if entry and isinstance(entry.file, Syntax) else {}
    return entry and keys.get(entry.node, getattr(entry.node, "name", ""))


def _digest(trace: Trace) -> int:
    """Changes with the text or the operands of any operation, as each may be why an edit failed.

    Only the first run of each is looked at, which keeps this cheap for a deep model.
    """
    firsts = {operation.span.node: operation for operation in reversed(trace.operations)}
    return hash(
        tuple(
            (op.span.text, *(describe(operand.value) for operand in op.operands.values()))
            for op in firsts.values()
        )
    )


def _place(operation: Operation) -> tuple[object, ...]:
    """Identifies an operation without its line number, which an edit may change."""
    function = operation.context.function
    name = getattr(function.node, "name", "") if function else ""
    return operation.span.file.path, name, operation.name


def _key(conflict: Conflict) -> tuple[object, ...]:
    operation = conflict.operation
    layer = operation.layer.span.text if operation.layer else ""
    return conflict.kind, *_place(operation), operation.span.text, layer


def _disagreement(conflict: Conflict) -> str:
    sides = (conflict.found, conflict.expected)
    sizes = [size_of(side) if isinstance(side, Number) else None for side in sides]
    return conflict.message if None in sizes else f"{sizes[0]} against {sizes[1]}"


def _raises(trace: Trace) -> bool:
    """Whether one of the program's own `raise` statements is sure to run."""
    return any(op.name == "python.raise" and op.context.sure for op in trace.operations)


def _origins(conflict: Conflict) -> set[object]:
    operation = conflict.operation
    tensors = (t for operand in operation.operands.values() for t in tensors_in(operand.value))
    return {operation.span, *(origin.span for tensor in tensors for origin in tensor.origins)}


def _difference(before: str, after: str) -> tuple[str, ...]:
    """Returns a key for an edit that stays the same when the lines around it change."""
    old, new = before.splitlines(), after.splitlines()
    pairs = enumerate(zip(old, new, strict=False))
    first = next((at for at, (one, other) in pairs if one != other), 0)
    namesakes = old[:first].count(old[first]) if first < len(old) else 0
    return str(namesakes), *old[first : first + 1], *(Counter(new) - Counter(old))


def _known(operations: list[Operation]) -> int:
    results = (tensor for operation in operations for tensor in tensors_in(operation.result))
    return sum(tensor.rank is not None for tensor in results)


def _unknowns(operation: Operation) -> int:
    """How many of its operands, and of their sizes, the source does not fix."""
    values = [operand.value for operand in operation.operands.values()]
    tensors = [tensor for value in values for tensor in tensors_in(value)]
    sizes = (size for tensor in tensors for size in tensor.shape.dims)
    vague = sum(size_of(size) is None for size in sizes)
    lost = sum(isinstance(value, Unknown) for value in values)
    return vague + lost + sum(tensor.rank is None for tensor in tensors)
