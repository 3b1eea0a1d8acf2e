"""Experiments without a replay: the interpreter runs the edited source."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from torchsleuth.findings import Outcome
from torchsleuth.provenance.inferred import tensors_in
from torchsleuth.source.facts import Facts
from torchsleuth.source.trace import Conflict, Operation, Trace

Rerun = Callable[[Mapping[str, str], Callable[[Conflict], bool]], Facts]

# In the interpreter's steps, so that the answer does not depend on the machine.
BUDGET = 150_000
_STEPS_OF_A_PARSE = 0.015  # For each character.
_KNOWN_SHARE = 0.9


class Rereading:
    """Has the methods of `Trials`, but gives no verdicts: only a real run earns one."""

    def __init__(self, conflict: Conflict, rerun: Rerun, budget: int = BUDGET) -> None:
        self._conflict, self._rerun, self._left = conflict, rerun, float(budget)
        failing = conflict.operation
        self._trace = failing.trace
        self._known = _known(self._trace.operations[: failing.order + 1])
        earlier = (c for c in self._trace.conflicts if c.operation.order < failing.order)
        self._tolerated = {_key(c) for c in earlier} - {_key(conflict)}

    def screen(self, texts: Mapping[str, str]) -> Outcome:
        facts = self._rerun(texts, self._is_news)
        self._left -= sum(trace.steps for trace in facts.traces)
        self._left -= _STEPS_OF_A_PARSE * sum(map(len, texts.values()))
        trace = next((t for t in facts.traces if _entry(t) == _entry(self._trace)), None)
        if trace is None or facts.problems:
            return "not-reached"
        news = next(filter(self._is_news, trace.conflicts), None)
        if news is not None:
            is_later = news.operation.order > self._conflict.operation.order
            is_same = _key(news) == _key(self._conflict)
            return "next-failure" if is_later and not is_same else "reproduced"
        return "passed" if self._is_cleared(trace) else "not-reached"

    def _is_news(self, conflict: Conflict) -> bool:
        return not conflict.operation.context.speculative and _key(conflict) not in self._tolerated

    def _is_cleared(self, trace: Trace) -> bool:
        """An edit that only makes values unknown, or skips the operation, has shown nothing."""
        failing = self._conflict.operation
        again = [op for op in trace.operations if _place(op) == _place(failing)]
        is_seen = _known_operands(failing) <= max(map(_known_operands, again), default=0)
        raises = [t for t in (trace, self._trace) if t.operations[-1:] and _ends_in_raise(t)]
        is_whole = _known(trace.operations) >= _KNOWN_SHARE * self._known
        return is_seen and is_whole and raises != [trace]

    def judge(self, texts: Mapping[str, str]) -> Outcome:
        return self.screen(texts)

    def may_screen(self) -> bool:
        return self._left > 0

    def may_judge(self) -> bool:
        return False

    def report(self, message: str) -> None:
        pass


def _entry(trace: Trace) -> object:
    return trace.entry and getattr(trace.entry.node, "name", "")


def _place(operation: Operation) -> tuple[object, ...]:
    """Without lines, which an edit may move."""
    function = operation.context.function
    name = getattr(function.node, "name", "") if function else ""
    return operation.span.file.path, name, operation.name


def _key(conflict: Conflict) -> tuple[object, ...]:
    return conflict.kind, *_place(conflict.operation)


def _ends_in_raise(trace: Trace) -> bool:
    last = trace.operations[-1]
    return last.name == "python.raise" and last.context.sure


def _known(operations: list[Operation]) -> int:
    results = (tensor for operation in operations for tensor in tensors_in(operation.result))
    return sum(tensor.rank is not None for tensor in results)


def _known_operands(operation: Operation) -> int:
    tensors = (t for operand in operation.operands.values() for t in tensors_in(operand.value))
    return sum(
        (t.rank is not None and all(s.constant is not None or s.symbols for s in t.shape.dims))
        for t in tensors
    )
