"""Changing the sizes that a layer is built with."""

from __future__ import annotations

import ast
import math

from torchsleuth.findings import Fix, Location, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Number, Origin, Sequence, Span, Value
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.clashes.clash import Built, Clash, Dims, Size, Step, count_of
from torchsleuth_rules.support.clashes.from_source import built
from torchsleuth_rules.support.clashes.written import factors, whole_number
from torchsleuth_rules.support.dataflow import binder, follow, last_name
from torchsleuth_rules.support.edits import Edits, make_fix, replace, wrap
from torchsleuth_rules.support.lineage import construction, earlier_operations
from torchsleuth_rules.support.literals import set_literal, written_at
from torchsleuth_rules.support.places import in_same_function, mentions_of
from torchsleuth_rules.support.wording import code

Parameter = tuple[str, int]

_NO_EDITS: Edits = ()

# By part of a layer's class name: the argument that sizes its input, and that of its output.
_SIZES: dict[str, tuple[Parameter, Parameter | None]] = {
    "Lazy": (("", 9), None),
    "Linear": (("in_features", 0), ("out_features", 1)),
    "Conv": (("in_channels", 0), ("out_channels", 1)),
    "GroupNorm": (("num_channels", 1), None),
    "LayerNorm": (("normalized_shape", 0), None),
    "RMSNorm": (("normalized_shape", 0), None),
    "Norm": (("num_features", 0), None),
    "Embedding": (("num_embeddings", 0), ("embedding_dim", 1)),
    "Attention": (("embed_dim", 0), None),
    "coderLayer": (("d_model", 0), None),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), (("input_size", 0), None)),
}


def sizing(layer: Built | None, *, output: bool = False) -> tuple[str, Span | None]:
    """The name of the argument that sizes the layer's input or output, and its expression."""
    found = next((sizes for part, sizes in _SIZES.items() if layer and part in layer.kind), None)
    parameter = found[output] if found else None
    if layer is None or layer.span is None or parameter is None:
        return parameter[0] if parameter else "", None
    is_direct = last_name(layer.span.node) == layer.kind
    return parameter[0], argument(layer.span, *parameter) if is_direct else None


def related_constructor(layer: Built | None) -> Related | None:
    return Related(layer.location, "the layer is built here") if layer else None


def layer_taking(facts: Facts | None, kinds: str, **sizes: int | None) -> Built | None:
    """The only layer in the project of such a class, that is built with these sizes."""
    operations = (op for trace in (facts.traces if facts else ()) for op in trace.operations)
    found = {
        built(operation.layer)
        for operation in operations
        if operation.name.endswith(".__init__")
        and kinds in operation.name
        and all(_is_worth(operation.value(name), size) for name, size in sizes.items())
    }
    return found.pop() if len(found) == 1 else None


def _is_worth(value: Value | None, size: int | None) -> bool:
    return isinstance(value, Number) and size is not None and value.integer == size


def resized_input(
    clash: Clash, layer: Built, found: Size | None, expected: Size | None, maker: Step | None
) -> tuple[Location, list[Fix | None]]:
    """The place to change so that the layer takes `found`, and the fixes for either end."""
    name, span = sizing(layer)
    place, edits = span.location if span else layer.location, _NO_EDITS
    origin = _own_origin(clash.operation, name, span)
    if origin is not None and isinstance(found, int):
        place, edits = origin.location, set_literal(origin.span, found)
    elif span is not None:
        edits = _named_like_maker(span, found, maker)
        if not edits and _is_built_alike(clash.operation, name):
            edits = _rewritten(span, found, expected, maker)
        elif not edits and (given := _given_to_helper(clash.operation, name, span)):
            place = given.location
            if whole_number(given) == expected and isinstance(found, int) and _is_only_use(span):
                edits = replace(given, str(found))
    fix = make_fix(
        f"Build {code(layer.kind)} with {name} = {found}",
        edits,
        assumption="the input is as intended; checkpoints of the old size will no longer fit",
    )
    return place, [fix, resized_output(maker, found, expected)]


def resized_output(maker: Step | None, size: Size | None, wanted: Size | None) -> Fix | None:
    """Makes the layer that gave `size` features or channels give `wanted` instead."""
    name, span = sizing(maker.layer if maker else None, output=True)
    if maker is None or not isinstance(wanted, int) or whole_number(span) != size:
        return None
    return make_fix(
        f"Build {maker.text} with {name} = {wanted}",
        replace(span, str(wanted)),
        assumption=f"nothing else relies on its {size} outputs",
    )


def _own_origin(operation: Operation | None, name: str, span: Span | None) -> Origin | None:
    """Where the size is written, if that is elsewhere and nothing but this layer depends on it."""
    origin = written_at(operation.value(name)) if operation else None
    if operation is None or origin is None or origin.span == span:
        return None
    others = (other for other in operation.trace.operations if other.layer is not operation.layer)
    values = (operand.value for other in others for operand in other.operands.values())
    parts = (part for v in values for part in (v.elements if isinstance(v, Sequence) else (v,)))
    numbers = (part for part in parts if isinstance(part, Number))
    is_shared = any(own.span == origin.span for number in numbers for own in number.origins)
    return None if is_shared else origin


def _is_built_alike(operation: Operation | None, name: str) -> bool:
    """Whether every layer from this constructor call is as wrong, so that one edit fits all."""
    if operation is None or operation.layer is None:
        return True
    layers = {o.layer for o in operation.trace.operations if o.span == operation.layer.span}
    failing = {conflict.operation.layer for conflict in operation.trace.conflicts}
    used = (o.layer for o in earlier_operations(operation) if not o.name.endswith("__init__"))
    if any(layer in layers and layer not in failing for layer in used if layer):
        return False
    return not _builds_many_sizes(operation, name)


def _builds_many_sizes(operation: Operation, name: str) -> bool:
    call = operation.layer.span if operation.layer else None
    sizes = (o.number(name) for o in operation.trace.operations if o.span == call)
    return len({size.key for size in sizes if size}) > 1


def _given_to_helper(operation: Operation | None, name: str, size: Span) -> Span | None:
    """A helper that takes a size as it comes, and has worked with another, is not at fault."""
    made = construction(operation.layer, operation) if operation and operation.layer else None
    if made is None or not made.context.stack or not _builds_many_sizes(made, name):
        return None
    own = [part for part in follow(size) if in_same_function(part, size)]
    is_computed = any(isinstance(node, ast.BinOp) for part in own for node in ast.walk(part.node))
    if is_computed or not _has_working_sibling(made):
        return None
    chain = follow(size, made.context.stack)
    if chain[1:] and binder(size) is None:
        return chain[1]
    calls = {o.context.stack[-1:] for o in made.trace.operations if o.span == made.span}
    return made.context.stack[-1] if len(calls) > 1 else None


def _has_working_sibling(made: Operation) -> bool:
    """Whether another layer from this constructor call is seen to take its input."""
    operations = made.trace.operations
    siblings = {o.layer for o in operations if o.span == made.span and o.layer}
    siblings -= {conflict.operation.layer for conflict in made.trace.conflicts}
    inputs = (o.tensor("input") for o in operations if o.layer in siblings)
    return any(tensor is not None and tensor.rank for tensor in inputs)


def _is_only_use(size: Span) -> bool:
    """Whether nothing else in the helper changes along with it."""
    return mentions_of(size) == [size]


def _named_like_maker(span: Span, found: Size | None, maker: Step | None) -> Edits:
    """The expression that sizes the layer before, if the two are built side by side."""
    source = sizing(maker.layer, output=True)[1] if maker and found in maker.dims else None
    if source is None or not in_same_function(source, span):
        return ()
    is_named = not isinstance(source.node, ast.Constant) and source.text != span.text
    return replace(span, source.text) if is_named else ()


def _rewritten(span: Span, found: Size | None, expected: Size | None, maker: Step | None) -> Edits:
    """Keeps the user's names and factors where they still apply."""
    parts = factors(span)
    literals = [whole_number(part) for part in parts]
    merged = maker.before[1:] if maker else ()
    if count_of(merged) == found and (edits := refactored(span, expected, merged)):
        return edits
    if None in literals:
        if found == f"2*{expected}" or (isinstance(expected, int) and found == 2 * expected):
            return wrap(span, "2 * {}")
        if (
            2 in literals
            and len(parts) == 2
            and (expected == f"2*{found}" or (isinstance(found, int) and expected == 2 * found))
        ):
            return replace(span, parts[1 - literals.index(2)].text)
    return replace(span, str(found)) if isinstance(found, int) else ()


def refactored(span: Span, total: Size | None, sizes: Dims) -> Edits:
    """Turns `width * 7 * 7` into `width * 8 * 8`, if the named factors are still right."""
    parts = factors(span)
    if len(parts) != len(sizes) or count_of(sizes) is None:
        return ()
    literals = [whole_number(part) for part in parts]
    named = count_of(tuple(size for size, old in zip(sizes, literals, strict=True) if old is None))
    if named is None or named * math.prod(old for old in literals if old is not None) != total:
        return ()
    changed = zip(parts, literals, sizes, strict=True)
    return tuple(
        e for part, old, new in changed if old not in (None, new) for e in replace(part, str(new))
    )
