"""`==`, `<`, `is` and `in` on abstract values: True, False, or None for undecided."""

from __future__ import annotations

import ast
import operator as builtin_operators
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from torchsleuth.source.interpreter.builtin import is_modelled
from torchsleuth.source.interpreter.classes import find_member
from torchsleuth.source.interpreter.frames import Arguments, Module
from torchsleuth.source.interpreter.modelled import call_model, tensor_behind
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    Class,
    Constant,
    Deferred,
    Device,
    DType,
    Function,
    Instance,
    Library,
    Mapping,
    Mutable,
    Number,
    Sequence,
    Storage,
    Tensor,
    Text,
    Union,
    Unknown,
    Value,
    as_number,
    at_most,
    equal,
    is_none,
    less,
)
from torchsleuth.source.values.modules import ITEMS, OPAQUE
from torchsleuth.source.versions import parse_version

if TYPE_CHECKING:
    from torchsleuth.source.interpreter.machine import Machine

ELEMENTWISE: dict[type, str] = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le"}
ELEMENTWISE |= {ast.Gt: "gt", ast.GtE: "ge"}
OPPOSITES: dict[type, type] = {ast.NotEq: ast.Eq, ast.IsNot: ast.Is, ast.NotIn: ast.In}
_ORDERS: dict[type, Callable[..., bool]] = {
    node: getattr(builtin_operators, word) for node, word in ELEMENTWISE.items()
}
NO_KEY = object()
MEMBER_OF = "member of"  # The key in `Unknown.views` for the enumeration of a member.
_UNALIASED = ("builtins.", "torch.nn.")
_TYPES = ("torch.Tensor", "numpy.ndarray", "builtins.NoneType", "torch.nn.utils.rnn.PackedSequence")
_LAYOUTS = ("torch.strided", "torch.sparse_coo", "torch.sparse_csr", "torch.sparse_csc")
_LIBRARY_KEYS: dict[str, Library] = {}
_PLAIN = (Number, Text, Constant, Sequence, Mapping)


def is_elementwise(operator: type, left: Value, right: Value) -> bool:
    if operator not in ELEMENTWISE or not (tensor_behind(left) or tensor_behind(right)):
        return False
    return {type(left), type(right)}.isdisjoint((Text, Constant))


def compare_tensors(
    machine: Machine, node: ast.expr, operator: type, left: Operand, right: Operand
) -> Value:
    arguments = Arguments(machine.span(node), [left, right])
    return call_model(machine, f"operator.{ELEMENTWISE[operator]}", arguments) or Unknown()


def decide(machine: Machine, operator: type, left: Value, right: Value) -> bool | None:
    if operator in OPPOSITES:
        verdict = decide(machine, OPPOSITES[operator], left, right)
        return None if verdict is None else not verdict
    if type(left) is Union:
        return _unanimous(decide(machine, operator, option, right) for option in left.options)
    if operator is ast.Is:
        return _is(machine, left, right)
    left, right = machine.current(left), machine.current(right)
    if operator is ast.In:
        return _contains(machine, right, left)
    if operator is ast.Eq:
        return _equal(machine, left, right)
    if type(left) is Sequence and type(right) is Sequence and "set" not in (left.kind, right.kind):
        pairs = zip(left.items, right.items, strict=False)
        left, right = next(
            (pair for pair in pairs if not _equal(machine, *pair)),
            (left.length, right.length) if left.complete and right.complete else (left, right),
        )
        if _equal(machine, left, right) is None:
            return None
    elif type(left) is Sequence and type(right) is Sequence:
        return _compare_sets(operator, left, right)
    elif type(left) is Text and type(right) is Text and left.value and right.value:
        # torch's version is a string that compares by its numbers.
        readings = ((left.value, right.value), map(parse_version, (left.value, right.value)))
        return _unanimous(_ORDERS[operator](*pair) for pair in readings)
    first, second = as_number(left), as_number(right)
    if first is None or second is None:
        return None
    return compare_numbers(operator, first, second)


def _compare_sets(operator: type, left: Sequence, right: Sequence) -> bool | None:
    first, second = ({key_of(item) for item in side.items} for side in (left, right))
    is_known = left.kind == right.kind and left.complete and right.complete
    return _ORDERS[operator](first, second) if is_known and NO_KEY not in first | second else None


def compare_numbers(operator: type, first: Number, second: Number) -> bool | None:
    if operator in (ast.Eq, ast.NotEq):
        verdict = equal(first, second)
        return verdict if verdict is None else verdict == (operator is ast.Eq)
    if operator in (ast.Gt, ast.GtE):
        first, second = second, first
    return (less if operator in (ast.Lt, ast.Gt) else at_most)(first, second)


def key_of(value: Value, depth: int = 0) -> object:
    """The plain Python constant that the value is, or `NO_KEY`."""
    if type(value) is Text or type(value) is Number:
        key = value.value if type(value) is Text else getattr(value, "constant", None)
        return NO_KEY if key is None else key
    if type(value) is Constant:
        return value.value
    if type(value) is Sequence and value.complete and depth < 2:
        keys = tuple(key_of(item, depth + 1) for item in value.items)
        return NO_KEY if NO_KEY in keys else keys
    return NO_KEY


def entry_key(value: Value) -> object:
    """Like `key_of`, but classes, enum members and parameters can be dictionary keys too."""
    if type(value) is Class or (type(value) is Unknown and MEMBER_OF in value.views):
        return value
    if type(value) is Tensor and value.role == "parameter" and value.rank is not None:
        return value.storage
    if type(value) is Library and _is_unaliased(value):
        return _LIBRARY_KEYS.setdefault(value.name, Library(value.name))
    return key_of(value)


def _is_unaliased(value: Library) -> bool:
    """Whether no other name stands for the same thing."""
    name = value.name
    return name in (*_TYPES, *_LAYOUTS) or (name.startswith(_UNALIASED) and is_modelled(name))


def value_of(key: object) -> Value:
    if isinstance(key, Value | Storage):
        return key if isinstance(key, Value) else Unknown()
    if isinstance(key, tuple):
        return Sequence.of(map(value_of, key))
    if isinstance(key, str):
        return Text(key)
    return Number(key) if isinstance(key, int | float) else Constant(key)


def _unanimous(verdicts: Iterable[bool | None]) -> bool | None:
    distinct = set(verdicts)
    return distinct.pop() if len(distinct) == 1 else None


def _is(machine: Machine, left: Value, right: Value) -> bool | None:
    if is_none(right):
        if type(left) is Unknown:
            known = machine.truths.get((left.identity, None))
            if type(known) is Number:
                return bool(known.constant)
            return False if machine.truth(left) else None
        if type(left) is Library:
            return False if left.name.startswith(("torch", "numpy")) else None
        maybe = type(left) is Tensor and left.presumed
        return None if maybe else is_none(left)
    if type(left) in (Instance, Mutable, Class, Function, Module) and type(left) is type(right):
        return left is right
    if type(left) is Tensor and type(right) is Tensor:
        return _is_same_tensor(machine.refreshed(left), machine.refreshed(right))
    if type(left) is Number and type(right) is Number and left.kind != right.kind:
        return None if left.kind is None else False
    if type(left) is Unknown:
        return _is_same_member(left, right)
    if type(left) is not type(right) and _has_known_sort(left) and _has_known_sort(right):
        return False
    if type(left) is Tensor and not left.presumed and _has_known_sort(right):
        return False
    return _equal(machine, left, right) if type(left) in (*_PLAIN, DType, Library) else None


def _is_same_tensor(left: Tensor, right: Tensor) -> bool | None:
    """Decides `left is right`.

    A conversion may return the same tensor, so only different sizes prove that two differ.
    """
    if left.identity == right.identity:
        return True
    pairs = zip(left.shape.dims[::-1], right.shape.dims[::-1], strict=False)
    return False if any(equal(*pair) is False for pair in pairs) else None


def _is_same_member(left: Unknown, right: Value) -> bool | None:
    enumeration = left.views.get(MEMBER_OF)
    are_members = (
        enumeration and type(right) is Unknown and right.views.get(MEMBER_OF) is enumeration
    )
    return left is right if are_members else None


def _equal(machine: Machine, left: Value, right: Value) -> bool | None:
    if is_none(right):
        return _is(machine, left, right)
    if type(left) is Unknown and type(right) is Text:
        known = machine.truths.get((left.identity, Text))
        return _equal(machine, known, right) if known else None
    if type(left) is Unknown and type(right) is Unknown:
        return _is_same_member(left, right)
    if Number in (type(left), type(right)):
        first, second = as_number(left), as_number(right)
        if first is not None and second is not None:
            return equal(first, second)
    if type(left) is not type(right):
        return False if _has_known_sort(left) and _has_known_sort(right) else None
    if type(left) is Text and type(right) is Text:
        return None if left.value is None or right.value is None else left.value == right.value
    if type(left) is Mapping and type(right) is Mapping and left.complete and right.complete:
        return False if left.entries.keys() != right.entries.keys() else not left.entries or None
    if type(left) is Sequence and type(right) is Sequence:
        return _equal_sequences(machine, left, right)
    if type(left) is DType and type(right) is DType:
        return left.name == right.name
    if type(left) is Device and type(right) is Device:
        return False if left.differs(right) else True if left.kind == right.kind == "cpu" else None
    if type(left) is Library and type(right) is Library:
        is_apart = _is_unaliased(left) and _is_unaliased(right)
        return True if left.name == right.name else False if is_apart else None
    return left is right if type(left) is Class else None


def _has_known_sort(value: Value) -> bool:
    """Whether the value is sure to differ from any value of another `Value` class."""
    if type(value) is Instance:
        return value.is_module or not (value.kinds or value.cls)
    return isinstance(value, (*_PLAIN, Class, Function)) or (
        type(value) is Library and (value.name in _TYPES or is_modelled(value.name))
    )


def _equal_sequences(machine: Machine, left: Sequence, right: Sequence) -> bool | None:
    if "set" in (left.kind, right.kind):
        return _compare_sets(ast.Eq, left, right)
    verdicts = [_equal(machine, a, b) for a, b in zip(left.items, right.items, strict=False)]
    if False in verdicts or equal(left.length, right.length) is False:
        return False
    return True if left.complete and right.complete and all(verdicts) else None


def _contains(machine: Machine, container: Value, item: Value) -> bool | None:
    if type(container) is Instance and OPAQUE not in container.attributes:
        is_own = container.cls is not None and find_member(container.cls, "__contains__")
        container = container if is_own else container.attributes.get(ITEMS, container)
    if type(container) is Mapping:
        key = entry_key(item)
        if key is NO_KEY or key in container.optional:
            return False if container.complete and not container.entries else None
        return True if key in container.entries else False if container.rest is None else None
    if type(container) is Sequence and type(item) is not Deferred:
        verdicts = [_equal(machine, item, element) for element in container.items]
        return True if any(verdicts) else None if None in verdicts or container.rest else False
    if type(container) is Text and type(item) is Text:
        known = container.value is not None and item.value is not None
        return (item.value or "") in (container.value or "") if known else None
    return None
