"""Clashes from what the interpreter saw."""

from __future__ import annotations

import ast
from functools import partial

from torchsleuth.source.facts import Conflict, Facts, Operand, Operation
from torchsleuth.source.values import (
    DType,
    Instance,
    Number,
    Sequence,
    Span,
    Tensor,
    Value,
    describe_size,
    root_symbols,
    substitute,
)
from torchsleuth_rules.support.clashes.clash import (
    ANY_DIMS,
    MORE,
    Built,
    Clash,
    Dims,
    Loader,
    Side,
    Size,
    Step,
    count_of,
)
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.lineage import (
    earlier_operations,
    latest_before,
    operation_of,
    tensors_in,
)
from torchsleuth_rules.support.names import LOADER, LOADER_PASS, MODULE_CALL
from torchsleuth_rules.support.places import child

Choices = dict[int, Number]


def of_conflict(conflict: Conflict, facts: Facts) -> Clash:
    clash = of_operation(conflict.operation, facts, _failing_step(conflict))
    clash.conflict, clash.named = conflict, conflict.operands
    clash.found, clash.expected = _plain(conflict.found), _plain(conflict.expected)
    batches = (
        origin
        for value in (conflict.found, conflict.expected)
        for origin in (value.origins if isinstance(value, Number) else ())
        if origin.role == "batch"
    )
    short = next(batches, None)
    if short is None or clash.loader is None or clash.loader.span != short.span:
        clash.loader = short and Loader(short.location, short.span, None)
    return clash


def of_operation(operation: Operation, facts: Facts, choices: Choices | None = None) -> Clash:
    history = _History(choices or {})
    sides = {
        name: history.side(name, tensor, span, operation)
        for key, operand in operation.operands.items()
        for name, tensor, span in _tensors(key, operand)
    }
    return Clash(
        word_for(operation),
        operation.location,
        operation.span,
        facts,
        sides,
        layer=built(operation.layer),
        loader=_loader_before(operation),
        operation=operation,
    )


def word_for(operation: Operation) -> str:
    name = operation.name.removesuffix(".forward").removesuffix(".__init__")
    return name.rpartition(".")[2].lower()


def built(layer: Instance | None) -> Built | None:
    if layer is None or not layer.is_module:
        return None
    return Built(layer.name, layer.span.location, layer.span)


def _plain(value: Value | None) -> Size | None:
    if isinstance(value, Number):
        return describe_size(value) if value.integer is None else value.integer
    return value.name if isinstance(value, DType) else None


def _tensors(key: str, operand: Operand) -> list[tuple[str, Tensor, Span | None]]:
    value, span = operand
    if isinstance(value, Tensor):
        return [(key, value, span)]
    if not isinstance(value, Sequence):
        return []
    written = span.node.elts if isinstance(span.node, ast.List | ast.Tuple) else []
    if last_name(span.node) == "einsum":  # Its tensors follow the equation, one by one.
        written = getattr(span.node, "args", [])[1:]
    spans = [child(span, node) for node in written] if len(written) == len(value.elements) else []
    return [
        (f"{key}[{position}]", item, spans[position] if spans else None)
        for position, item in enumerate(value.elements)
        if isinstance(item, Tensor)
    ]


def _failing_step(conflict: Conflict) -> Choices:
    """The value that each varying size has on a step that fails."""
    tensors = [
        t for operand in conflict.operation.operands.values() for t in tensors_in(operand.value)
    ]
    symbols = root_symbols(*(size for tensor in tensors for size in tensor.shape.dims))
    varying = [symbol for symbol in symbols.values() if symbol.varies and symbol.choices]
    if conflict.certain:
        batches = (s for s in varying if _is_last_batch(s.choices[-1]))
        return {symbol.identity: symbol.choices[0] for symbol in batches}
    found = _plain(conflict.found)

    def agreement(choices: Choices) -> bool:
        shapes = [_History(choices).dims(tensor) for tensor in tensors]
        return any(found in (*dims, count_of(dims)) for dims in shapes)

    options = [{s.identity: choice} for s in varying for choice in reversed(s.choices)]
    # A full batch is what the code was written for.
    short = (option for option in options if any(map(_is_last_batch, option.values())))
    return next(short, None) or max(options, key=agreement, default={})


def _is_last_batch(size: Number) -> bool:
    return any(origin.role == "batch" for origin in size.origins)


def _loader_before(operation: Operation) -> Loader | None:
    iteration = latest_before(operation, LOADER_PASS)
    loader = iteration.layer if iteration else None
    if loader is None:
        return None
    size, drops = (loader.attributes.get(name) for name in ("batch_size", "drop_last"))
    if isinstance(drops, Number) and drops.constant:
        return None
    return Loader(
        loader.span.location, loader.span, size.integer if isinstance(size, Number) else None
    )


class _History:
    def __init__(self, choices: Choices) -> None:
        self._choices = choices
        self._steps: dict[tuple[int, int], Step] = {}

    def dims(self, tensor: Tensor) -> Dims:
        sizes = (_plain(substitute(size, self._choices)) for size in tensor.shape.dims)
        return (*[MORE] * tensor.shape.open, *(size for size in sizes if size is not None))

    def side(self, name: str, tensor: Tensor, span: Span | None, user: Operation) -> Side:
        is_written = span not in (user.span, user.layer.span if user.layer else None)
        return Side(
            name,
            span if is_written and not _is_shared(user) else None,
            self.dims(tensor),
            tensor.dtype.name if tensor.dtype else "",
            tensor.role is not None,
            partial(self._step, tensor, user),
        )

    def _step(self, tensor: Tensor, user: Operation) -> Step | None:
        maker = _maker(tensor, user)
        if maker is None:
            return None
        made = tensors_in(maker.result)
        own = next((t for t in made if t.identity == tensor.identity), made[0] if made else tensor)
        key = (maker.order, own.identity)
        if key not in self._steps:
            self._steps[key] = self._new_step(maker, own)
        return self._steps[key]

    def _new_step(self, maker: Operation, made: Tensor) -> Step:
        tensors = [t for operand in maker.operands.values() for t in tensors_in(operand.value)]

        def find_inputs() -> list[Step]:
            data = (tensor for tensor in tensors if tensor.role is None or maker.layer is None)
            return [step for tensor in data if (step := self._step(tensor, maker))]

        return Step(
            word_for(maker),
            maker.location,
            maker.span,
            maker.stack[:-1],
            self.dims(made),
            made.dtype.name if made.dtype else "",
            self.dims(tensors[0]) if tensors else ANY_DIMS,
            built(maker.layer),
            made.library == "numpy",
            find_inputs,
        )


def _is_shared(operation: Operation) -> bool:
    """Whether it is an inner layer of a container, which does not get what the user wrote."""
    if operation.layer is None or operation.order == 0:
        return False
    before = operation.trace.operations[operation.order - 1]
    return (
        before.span == operation.span
        and before.layer not in (None, operation.layer)
        and before.name != MODULE_CALL
    )


def _maker(tensor: Tensor, user: Operation) -> Operation | None:
    for operation in earlier_operations(user):
        is_model = not operation.name.startswith(("DataLoader.", "Module.", "python."))
        results = tensors_in(operation.result) if is_model else ()
        if any(made.identity == tensor.identity for made in results):
            given = operation.tensor("input")
            # A conversion that changes nothing hands back its input.
            if given is None or given.identity != tensor.identity or operation.written:
                return operation
    origins = (o for o in reversed(tensor.origins) if o.role == "operation" and o.note != LOADER)
    return next((found for origin in origins if (found := operation_of(origin, user))), None)
