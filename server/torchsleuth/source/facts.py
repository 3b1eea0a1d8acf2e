"""What the source shows, as rules read it.

Besides the calls that `source/ops` models, these events are recorded as operations:

| Name | Operands, and notes |
|---|---|
| `Tensor.backward` | input, gradient, retain_graph, create_graph |
| `Optimizer.__init__` | params, lr; `read`: an earlier reader of params; `layer` is the optimizer |
| `Optimizer.step`, `Optimizer.zero_grad`, `LRScheduler.step` | |
| `GradScaler.scale`, `.unscale_`, `.step`, `.update` | outputs; optimizer |
| `Module.__call__` | `0`, `1`, ... and keywords, for a project's module, before its `forward` |
| `Module.train`, `.eval`, `.zero_grad`, `.state_dict` | mode; `layer` is the module |
| `Module.__getattr__` | none: a wrapper lacks the attribute, or any module lacks `module` |
| `Module.to` | device, dtype; also for `cuda`, `cpu`, `half` and the like |
| `Module.load_state_dict` | state_dict, strict, and `own`: the module's own state dictionary |
| `torch.save`, `torch.load` | obj, f; f, map_location, weights_only, and `saved` if it is known |
| `torch.utils.data.DataLoader` | its arguments; the result is the loader |
| `DataLoader.__iter__` | the result is a batch; `Dataset.__getitem__` and collation come after it |
| `transformers.forward` | input_ids, labels, ...; the result is a `transformers.ModelOutput` |
| `lightning.loaders` | model, step: the name of a step that is run on several loaders |
| `python.assert` | test, and left and right of a comparison; the result is a bool if decided |
| `python.divide` | left, right: `/`, `//` or `%` of plain numbers |
| `python.unpack` | value: a ModelOutput that is unpacked or iterated; the span is the target |
| `python.setattr` | value, name; `layer` is the module that it is set on |
| `python.accumulate` | target, value: `+=`, `x = x + y` or `append` of a tensor in a loop |
| `python.raise` | exception, and left and right of a decided comparison that leads to it |
| `python.index` | input, index: a list, tuple or shape that has no such item |
| `python.attribute` | input: a list or tuple that a method of tensors is called on |
| `python.destructure` | value: a sequence of another length than the target, which is the span |
| `python.misuse` | subject, name: a module, class or method that is taken for another |
| `python.error` | value; input, key; or function, if one is at fault: Python is sure to raise |
| `copy.deepcopy`, `json.dumps` | computed; tensor: a part that cannot be copied, or written |
| `torch.autograd.Function.apply` | `0`, `1`, ... and class; it follows what its `forward` does |
| `?.method`, `?` | self, `0`, `1`, ... and keywords: a call of something unknown |
| `config.read`, `config.override` | key; the result is a config, or a value from the command |
| `config.error`, `config.doubt` | message, name, meant: why a config fails, or may fail |
| any other dotted name | `0`, `1`, ... and keywords: a library call that has no model |
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from torchsleuth.findings import Location, Problem
from torchsleuth.source.files import Files
from torchsleuth.source.project import Project
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.trace import Conflict, Context, Operand, Operation, Scope, Trace
from torchsleuth.source.values import Span, Value, describe, join_all
from torchsleuth.source.versions import Versions

__all__ = [
    "Binding",
    "Conflict",
    "Context",
    "Facts",
    "Operand",
    "Operation",
    "Reference",
    "Scope",
    "Trace",
]


class Reference(NamedTuple):
    """A mention of a library's name, whether or not it runs. `call` is the call of it, if any."""

    name: str
    span: Span
    call: ast.Call | None = None


class Binding(NamedTuple):
    """What a name or attribute holds at one place, over all the times that it was reached."""

    location: Location
    name: str
    value: Value
    assigned: bool

    @property
    def description(self) -> str:
        return describe(self.value)


@dataclass(eq=False)
class Facts:
    """The results of the analysis, as rules query them.

    A line that runs several times has several operations, so rules must expect repeats.

    A rule's `check` is given one unit at a time: a script with all that it runs, or the functions
    of one file (its `subjects`) that no script reaches. `diagnose` is given at least the units of
    the traceback's files, and so the script that ran.
    """

    project: Project
    traces: Sequence[Trace]
    files: Files
    versions: Versions
    problems: Sequence[Problem] = ()
    explore: Callable[[str, int], Sequence[Trace]] = field(default=lambda path, line: ())
    subjects: Sequence[str] = ()
    called: frozenset[str] = frozenset()

    def syntax(self, path: str) -> Syntax | None:
        """None for a file that is no Python source of the project, or cannot be read."""
        return self.files.get(path)

    def operations(self, *names: str) -> list[Operation]:
        """The operations with any of these canonical names, except speculative ones."""
        return [found for name in names for found in self._by_name.get(name, ())]

    def conflicts(self, *kinds: str) -> list[Conflict]:
        """The surest conflict for each place and variant. With no `kinds`, all are returned."""
        return [found for found in self._conflicts if not kinds or found.kind in kinds]

    def operations_at(self, path: str, line: int) -> list[Operation]:
        """The operations whose expression covers the line, in the order that they run.

        A line that no trace reached is analysed now, from the top of its function.
        """
        found = _covering(self._by_path.get(path, ()), path, line)
        return found or [
            operation
            for trace in self.explore(path, line)
            for operation in _covering(trace.operations, path, line)
        ]

    def operations_under(self, path: str, line: int) -> list[Operation]:
        """The operations on the line, and those inside the calls that it makes."""
        return [
            operation
            for trace in self.traces
            for operation in trace.operations
            if any(_covers(span, path, line) for span in (*operation.context.stack, operation.span))
        ]

    def is_whole(self, trace: Trace) -> bool:
        """Whether the trace shows all that happens: it is complete, and no caller is known.

        The absence of something, such as `zero_grad`, means nothing in any other trace.
        """
        if trace.entry is None or not trace.complete:
            return trace.complete
        entry = trace.entry.node
        is_called = self.files[trace.path].function_keys.get(entry) in self.called
        return self._times_reached[entry] <= 1 and not is_called

    def bindings(self, path: str) -> list[Binding]:
        """The names and attributes of the file that something is known about, in order."""
        syntax = self.syntax(path)
        seen: dict[ast.AST, list[Value]] = defaultdict(list)
        for trace in sorted(self.traces, key=lambda trace: not trace.is_script):
            earlier = set(seen)
            for node, value in trace.bindings.get(path, ()):
                if trace.is_script or node not in earlier:
                    seen[node].append(value)
        if syntax is None:
            return []
        found = (_binding(syntax, node, values) for node, values in seen.items())
        return sorted(found, key=lambda binding: binding.location)

    def binding_at(self, place: Location) -> Binding | None:
        """The innermost name or attribute at a line and column."""
        position = (place.line, place.column)
        around = [
            binding
            for binding in self.bindings(place.path)
            if (binding.location.line, binding.location.column) <= position
            and position <= (binding.location.end_line, binding.location.end_column)
        ]
        return min(around, key=lambda binding: len(binding.name), default=None)

    def references(self, names: Iterable[str], *, own: bool = False) -> Iterator[Reference]:
        """Mentions of these dotted names, under any import alias, imports included.

        The whole project is searched, or with `own` only the `subjects`, so that each is reported
        once.
        """
        wanted = frozenset(names)
        last_words = {name.rpartition(".")[2] for name in wanted}
        files = map(self.syntax, self.subjects) if own else self.files.mentioning(last_words)
        for syntax in filter(None, files):
            yield from _references(syntax, wanted, last_words)

    @cached_property
    def _by_name(self) -> dict[str, list[Operation]]:
        index = defaultdict(list)
        for trace in self.traces:
            for operation in trace.operations:
                if not operation.context.scopes or not operation.context.speculative:
                    index[operation.name].append(operation)
        return index

    @cached_property
    def _by_path(self) -> dict[str, list[Operation]]:
        index = defaultdict(list)
        for trace in self.traces:
            for operation in trace.operations:
                index[operation.span.file.path].append(operation)
        return index

    @cached_property
    def _conflicts(self) -> list[Conflict]:
        best: dict[object, Conflict] = {}
        for trace in self.traces:
            for conflict in trace.conflicts:
                operation = conflict.operation
                layer = operation.layer.span if operation.layer else None
                key = (conflict.kind, conflict.variant, operation.span, layer)
                if key not in best or _sureness(conflict) > _sureness(best[key]):
                    best[key] = conflict
        return list(best.values())

    @cached_property
    def _times_reached(self) -> dict[ast.AST, int]:
        counts: dict[ast.AST, int] = defaultdict(int)
        for trace in self.traces:
            for node in trace.reached:
                counts[node] += 1
        return counts


def _sureness(conflict: Conflict) -> tuple[bool, ...]:
    return conflict.operation.trace.is_script, conflict.proven, conflict.certain


def _covers(span: Span, path: str, line: int) -> bool:
    first: int = getattr(span.node, "lineno", 0)
    return span.file.path == path and first <= line <= getattr(span.node, "end_lineno", first)


def _covering(operations: Iterable[Operation], path: str, line: int) -> list[Operation]:
    return [operation for operation in operations if _covers(operation.span, path, line)]


def _binding(syntax: Syntax, node: ast.AST, values: list[Value]) -> Binding:
    assigned = not isinstance(getattr(node, "ctx", None), ast.Load)
    name = node.arg if isinstance(node, ast.arg) else syntax.text_of(node)
    return Binding(syntax.location(node), name, join_all(values[:16]), assigned)


def _references(syntax: Syntax, wanted: frozenset[str], words: set[str]) -> Iterator[Reference]:
    present = {word for word in words if word in syntax.text}
    if not present:
        return
    present.update(alias for alias, name in syntax.imports.items() if name in wanted)
    calls: dict[ast.AST, ast.Call] = {}
    for node in syntax.nodes_mentioning(present):
        if isinstance(node, ast.Call):
            calls[node.func] = node
        elif isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                if prefix + alias.name in wanted and not getattr(node, "level", 0):
                    yield Reference(prefix + alias.name, syntax.span(alias))
        elif isinstance(node, ast.Attribute | ast.Name):
            name = syntax.qualified_name(node)
            if name in wanted:
                yield Reference(name, syntax.span(node), calls.get(node))
