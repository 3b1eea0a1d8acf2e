"""`isinstance`, `callable`, `type` and the other questions about what sort a value is."""

from __future__ import annotations

import ast
import re

from torchsleuth.source.arrays import may_be_numpys, may_be_scalar
from torchsleuth.source.interpreter import collections, enumerations, narrowing
from torchsleuth.source.interpreter.builtin import Invocation, builtin, is_modelled
from torchsleuth.source.interpreter.classes import has_method
from torchsleuth.source.interpreter.comparisons import MEMBER_OF
from torchsleuth.source.interpreter.conditions import assumptions_of, boolean
from torchsleuth.source.names import INSTALLED, MODULE, kinds_of
from torchsleuth.source.values import (
    Bound,
    Class,
    Constant,
    Device,
    DType,
    Function,
    Instance,
    Library,
    Mapping,
    Method,
    Mutable,
    Number,
    Sequence,
    Tensor,
    Text,
    Union,
    Unknown,
    Value,
    is_none,
    options_of,
)
from torchsleuth.source.values.modules import ITEMS

_TYPE_NAMES = {"size": "tuple", "iterator": "generator"}
_PYTHONS = ("bool", "int", "float", "str", "list", "tuple", "dict", "set", "bytes")
_CONCRETE = {*(f"builtins.{name}" for name in _PYTHONS), "torch.Tensor", "numpy.ndarray", MODULE}
_CONCRETE |= {"torch.dtype", "torch.device"}
_SIZED = "str list tuple range view set dict Tensor ndarray"
# Maps an abstract type in `collections.abc`, `typing` or `numbers` to its concrete types.
_ABSTRACT = {
    name: frozenset(members.split())
    for names, members in (
        ("Mapping MutableMapping Dict", "dict"),
        ("Sequence", "str list tuple range"),
        ("List MutableSequence", "list"),
        ("Tuple", "tuple"),
        ("Sized Collection", _SIZED),
        ("Iterable", f"{_SIZED} generator"),
        ("Number Real", "int float"),
        ("Integral", "int"),
    )
    for name in names.split()
}
_TENSOR_CLASSES = ("Tensor", "Parameter", "Buffer", "Variable")
_ABSTRACT_LIBRARIES = ("builtins.", "collections.", "typing", "jaxtyping.", "torchtyping.")
_NUMERIC_LIBRARIES = ("torch.", "numpy.", "scipy.", "pandas.", "PIL.")
# torch's private bases, and the layers that have them.
_FAMILIES = {
    "_ConvNd": r"(Lazy)?Conv(Transpose)?\dd",
    "_BatchNorm": r"(Lazy|Sync)?BatchNorm(\dd)?",
    "_InstanceNorm": r"InstanceNorm\dd",
    "_DropoutNd": r"\w*Dropout(\dd)?",
    "RNNBase": "RNN|GRU|LSTM",
    "RNNCellBase": "(RNN|GRU|LSTM)Cell",
}
_PROTOCOLS = {"__len__": "Sized", "__iter__": "Iterable"}


def _type_names(value: Value) -> set[str] | None:
    """The concrete types that a value is an instance of; None if that is not known."""
    value = collections.content_of(value)
    if may_be_scalar(value) or (type(value) is Number and may_be_numpys(value)):
        return None
    if type(value) is Tensor and not value.presumed:
        return {"torch.Tensor" if value.library == "torch" else "numpy.ndarray"}
    if type(value) is Number and value.kind:
        return {f"builtins.{value.kind}", *(["builtins.int"] * (value.kind == "bool"))}
    if type(value) is Sequence:
        return {f"builtins.{_TYPE_NAMES.get(value.kind, value.kind)}"}
    if type(value) is Mapping:
        return {"builtins.dict"}
    if type(value) is Text:
        return {"builtins.str"}
    if type(value) is Device:
        return {"torch.device"} if value.kind != "symbolic" else None
    if type(value) is DType:
        return None
    return set() if type(value) is Constant or _is_code(value) else None


def _is_code(value: Value) -> bool:
    """Whether it is sure to be a function or a class."""
    if type(value) is Library:
        return is_modelled(value.name) or MODULE in kinds_of(value.name)
    return type(value) in (Function, Class, Bound, Method)


def _has_abstract_type(names: set[str], abstract: str) -> bool:
    return any(name.rpartition(".")[2] in _ABSTRACT[abstract] for name in names)


def has_protocol(value: Value, method: str) -> bool | None:
    """Whether a plain value has an attribute used for duck typing, such as `__len__`."""
    if method == "__call__":
        return _is_callable(value)
    names = _type_names(value) if method in _PROTOCOLS and not _is_code(value) else None
    if method in ("ndim", "shape") and type(content := collections.content_of(value)) in (
        Sequence,
        Text,
    ):
        return None if method in getattr(content, "fields", ()) else False
    return None if names is None else _has_abstract_type(names, _PROTOCOLS[method])


def _is_instance(value: Value, kind: Value) -> bool | None:
    if type(kind) is Sequence and kind.complete:
        verdicts = [_is_instance(value, option) for option in kind.items]
        return True if any(verdicts) else None if None in verdicts else False
    if type(value) is Union:
        distinct = {_is_instance(option, kind) for option in value.options}
        return distinct.pop() if len(distinct) == 1 else None
    name = kind.name if type(kind) is Library else ""
    if is_none(kind) or name == "builtins.NoneType":
        is_known = type(value) is Instance or _type_names(value) is not None
        return is_none(value) if is_known else None
    if type(value) is Unknown and type(kind) is Class and MEMBER_OF in value.views:
        return kind in getattr(value.views[MEMBER_OF], "order", ())
    if name in ("typing.Callable", "collections.abc.Callable"):
        return _is_callable(value)
    if name == "builtins.type":
        return _is_class(value)
    if type(value) is Instance:
        return _is_instance_of(value, kind)
    names = _type_names(value)
    if names is None:
        is_numpys = type(value) is Number or may_be_scalar(value)
        is_sure = is_numpys and not getattr(value, "presumed", False)
        is_other = name in ("torch.Tensor", "builtins.list", "builtins.tuple", "builtins.str")
        return False if is_sure and is_other else None
    if type(kind) is Class:
        return None if kind.opaque or type(value) is Mutable else False
    if type(value) is Text and value.is_path:
        is_path = name in ("pathlib.Path", "pathlib.PurePath", "os.PathLike")
        return True if is_path else False if name in _CONCRETE else None
    return _is_plain_instance(value, names, name) if name else None


def _is_plain_instance(value: Value, names: set[str], name: str) -> bool | None:
    owner, _, word = name.rpartition(".")
    if owner in ("collections.abc", "collections", "typing", "numbers") and word in _ABSTRACT:
        is_enumeration = type(value) is Class and (
            value.opaque or enumerations.is_enumeration(value)
        )
        return None if is_enumeration else _has_abstract_type(names, word)
    if name == "torch.nn.Parameter" and "torch.Tensor" in names:
        return True if getattr(value, "role", None) == "parameter" else None
    if name == "torch.Size":
        is_size = getattr(value, "kind", "") == "size"
        return is_size or (None if "builtins.tuple" in names else False)
    if word == "PackedSequence" and getattr(value, "fields", ())[:1] == ("data",):
        return True
    if name == "torch.autograd.Variable":
        return "torch.Tensor" in names
    if name in ("functools.partial", "types.FunctionType"):
        if type(value) is Function:
            return word == "FunctionType"
        return None if _is_code(value) and not _is_class(value) else False
    if owner == "enum" and type(value) not in (Number, Text, Class):
        return False
    if name in _CONCRETE or is_none(value) or MODULE in kinds_of(name):
        return name in names
    if "torch.Tensor" in names and word.endswith(_TENSOR_CLASSES):
        return None
    is_foreign = name.startswith(_NUMERIC_LIBRARIES) and "numpy.ndarray" not in names
    is_foreign |= "torch.Tensor" in names and not name.startswith(_ABSTRACT_LIBRARIES)
    return False if is_foreign and not _is_code(value) else None


def _is_instance_of(instance: Instance, kind: Value) -> bool | None:
    if type(kind) is Class:
        return instance.cls is not None and kind in instance.cls.order
    if type(kind) is not Library or (instance.cls is not None and instance.cls.opaque):
        return None
    if kind.name in instance.kinds:
        return True
    if INSTALLED in instance.kinds:  # An installed class's `kinds` omit its bases.
        return None
    if "typing.NamedTuple" in instance.kinds and kind.name in _CONCRETE:
        return kind.name == "builtins.tuple"
    word = kind.name.rpartition(".")[2]
    own = [name.rpartition(".")[2] for name in instance.kinds]
    if word in _FAMILIES and instance.is_module and not any(name[0] == "_" for name in own):
        return any(re.fullmatch(_FAMILIES[word], name) for name in own)
    if instance.kinds and instance.kinds[0].startswith("torch.distributions."):
        is_base = word == "Distribution" and not own[0].endswith(("Transform", "Constraint"))
        return True if is_base else False if kind.name in _CONCRETE else None
    if word in _ABSTRACT and kind.name.startswith(("collections.", "typing.", "numbers.")):
        return _has_interface(instance, word)
    is_leaf = kind.name.startswith("torch.nn.") and word[0] != "_" and not word.endswith("Base")
    is_other = is_leaf or kind.name in (*_CONCRETE, "functools.partial", "types.FunctionType")
    return False if is_other and (instance.is_module or not instance.kinds) else None


def _has_interface(instance: Instance, abstract: str) -> bool | None:
    """Whether an instance has an abstract type.

    Defining methods makes a class `Iterable` or `Sized`, but most other types need inheritance.
    """
    if not all(name.startswith("torch.nn.") for name in instance.kinds):
        return None
    method = next((name for name, word in _PROTOCOLS.items() if word == abstract), None)
    if method is None:
        return None if abstract == "Collection" else False
    return ITEMS in instance.attributes or has_method(instance, method)


@builtin("numpy.isscalar", signature="value")
def _is_scalar(call: Invocation) -> Value:
    value = collections.content_of(call.value("value"))
    is_other = is_none(value) or type(value) is Sequence or bool(getattr(value, "rank", 0))
    return boolean(True if type(value) is Number else False if is_other else None)


@builtin("builtins.isinstance", signature="value, kind")
def _isinstance(call: Invocation) -> Value:
    operand, kind, machine = call.operand("value"), call.value("kind"), call.machine
    value, verdict = operand.value, _is_instance(operand.value, kind)
    result = boolean(verdict)

    def assume(outcome: bool) -> None:
        node = operand.span.node
        if type(value) is Union:
            narrowing.keep_options(
                machine, node, value, lambda option: _is_instance(option, kind) in (None, outcome)
            )
        elif isinstance(node, ast.Name) and getattr(value, "presumed", False):
            machine.bind(node.id, Unknown(node.id))

    if verdict is None:
        machine.implications[result] = assume
    return result


def _is_callable(value: Value) -> bool | None:
    if type(value) is Instance:
        if value.is_module or has_method(value, "__call__"):
            return True
        return False if value.cls and not value.cls.opaque and not value.kinds else None
    return True if _is_code(value) else None if _type_names(value) is None else False


def _is_class(value: Value) -> bool | None:
    if type(value) is Library:
        return (
            value.name.rpartition(".")[2][:1].isupper()
            if value.name.startswith("torch.nn.") and _is_code(value)
            else None
        )
    return (
        type(value) is Class if type(value) is Instance or _type_names(value) is not None else None
    )


def _is_function(value: Value) -> bool | None:
    return _is_instance(value, Library("types.FunctionType"))


_TESTS = {"callable": _is_callable, "isclass": _is_class, "isfunction": _is_function}


@builtin("builtins.callable", "inspect.isclass", "inspect.isfunction", signature="value")
def _test(call: Invocation) -> Value:
    verdicts = set(map(_TESTS[call.word], options_of(call.value("value"))))
    return boolean(verdicts.pop() if len(verdicts) == 1 else None)


@builtin("builtins.issubclass", signature="cls, kind")
def _issubclass(call: Invocation) -> Value:
    cls = call.value("cls")
    if type(cls) is Class:
        sample = Instance(cls, cls.libraries, call.span)
    elif type(cls) is Library and MODULE in kinds_of(cls.name):
        sample = Instance(None, kinds_of(cls.name), call.span)
    else:
        return boolean(None)
    return boolean(_is_instance(sample, call.value("kind")))


@builtin("builtins.type", signature="value")
def _type(call: Invocation) -> Value:
    value = call.value("value")
    if len(call.positional) != 1:
        return Unknown()
    if type(value) is Instance:
        return call.machine.attribute(call.operand("value"), "__class__", call.span)
    content = collections.content_of(value)
    if type(content) is Sequence and content.kind in ("list", "tuple") and not content.fields:
        return Library(f"builtins.{content.kind}")
    if type(content) is Number and content.kind and not may_be_numpys(content):
        return Library(f"builtins.{content.kind}")
    if is_none(content) and not assumptions_of(content):
        return Library("builtins.NoneType")
    if type(content) is Tensor and not content.presumed and content.rank:
        torchs = "torch.nn.Parameter" if content.role == "parameter" else "torch.Tensor"
        return Library(torchs if content.library == "torch" else "numpy.ndarray")
    if type(content) is Mapping and [origin.role for origin in content.origins] == ["literal"]:
        return Library("builtins.dict")
    is_string = type(content) is Text and content.value is not None and not content.is_path
    return Library("builtins.str") if is_string else Unknown()
