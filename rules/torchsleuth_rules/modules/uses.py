"""Finds code that mixes up a module's class, its instance and its result."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence

from torchsleuth.findings import Edit, Fix, Location
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Instance, Library, Span
from torchsleuth_rules.modules.mistake import Mistake
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.calls import called, given_to, method_owner, plain_name
from torchsleuth_rules.support.dataflow import follow
from torchsleuth_rules.support.places import child, function_name, parent, start_of
from torchsleuth_rules.support.wording import code

# Building one of these anew at each call loses nothing, unlike a layer with weights or a mode.
_STATELESS = re.compile(
    r".*Loss|(?:Leaky)?ReLU6?|[CGS]?ELU|SiLU|Mish|Tanh|(?:Log)?(?:Sigmoid|Softmax)|Softplus|Flatten"
)
# Errors from giving data to a class: its constructor raises, or the module is used as a tensor.
_WITH_DATA = (
    r"Boolean value of Tensor|bool value of Tensor|__init__\(\) (?:takes|missing)|\b{name}\b"
    r"|only (?:one element|integer) tensors"
)
# Either can unregister a parameter, freeing its name for a plain tensor, as in weight dropout.
_UNREGISTERING = ("delattr(", "._parameters")


def misuses(facts: Facts) -> Iterator[Mistake]:
    for conflict in facts.conflicts("module-misuse"):
        read = _READERS.get(conflict.variant)
        if read is _tensor_as_parameter and any(map(facts.files.mentions, _UNREGISTERING)):
            continue
        if read and (mistake := read(conflict.operation)):
            yield mistake


def _subject(met: Operation) -> Span:
    return met.operands["subject"].span


def _class_name(met: Operation) -> str:
    value = met.operands["subject"].value
    return str(getattr(value, "name", "")).rpartition(".")[2]


def _origin(span: Span, met: Operation) -> Span:
    return follow(span, met.context.stack)[-1]


def _calling(span: Span, title: str) -> Fix | None:
    return edits.make_fix(title, edits.wrap(span, "{}()"), assumption="it needs no arguments")


def not_instantiated(
    call: Span, name: str, callers: Sequence[Span]
) -> tuple[Location, str, Fix | None]:
    """The place, the message and the fix for a call that gives data to the class `name`."""
    callee = called(call) or call
    named = follow(callee, callers)[-1]
    if named != callee and plain_name(named):
        message = f"{code(named)} is a class, so {code(call)} builds one and computes nothing"
        return named.location, message, _calling(named, "Build it here")
    message = f"{code(callee)} is a class, so this gives the tensors to its constructor"
    return call.location, message, _built_first(call, name)


def _class_given_data(met: Operation, call: Span | None = None) -> Mistake:
    name = _class_name(met)
    place, message, fix = not_instantiated(call or met.span, name, met.context.stack)
    error = _WITH_DATA.format(name=re.escape(name))
    return Mistake(place, message, met, error, fix, is_about_a_loss="Loss" in name)


def _built_first(call: Span, name: str) -> Fix | None:
    callee, node = called(call), call.node
    if callee is None or not isinstance(node, ast.Call) or not _STATELESS.fullmatch(name):
        return None
    settings = ", ".join(child(call, keyword).text for keyword in node.keywords)
    data = ", ".join(child(call, given).text for given in node.args)
    return edits.make_fix(
        "Build it, then call it",
        edits.replace(call, f"{callee.text}({settings})({data})"),
        assumption="the arguments without a keyword are the data",
    )


def _module_as_tensor(met: Operation) -> Mistake | None:
    layer = met.value("subject")
    if not isinstance(layer, Instance):
        return None
    built = layer.span
    given = [part for part in given_to(built) if part.node in getattr(built.node, "args", ())]
    is_data = given and not isinstance(given[0].node, ast.Constant)
    if is_data and function_name(built) != "__init__" and not _is_called(layer, met):
        return _class_given_data(met, built)
    chain = follow(_subject(met), met.context.stack)
    place = [chain[0], *(step for step in chain if plain_name(step) and step != built)][-1]
    message = f"{code(place)} is the `{layer.name}` itself, and not what it computes"
    return Mistake(place.location, message, met, rf"\b{re.escape(layer.name)}\b")


def _is_called(layer: Instance, met: Operation) -> bool:
    return any(o.layer is layer and o.span != layer.span for o in met.trace.operations[: met.order])


def _class_as_layer(met: Operation) -> Mistake:
    named, name = _origin(_subject(met), met), _class_name(met)
    named = named if plain_name(named) and _subject(met) in given_to(met.span) else _subject(met)
    is_simple = isinstance(met.value("subject"), Library) and _STATELESS.fullmatch(name)
    fix = (
        _calling(named, f"Build the `{name}`") if is_simple and named.text.endswith(name) else None
    )
    message = f"`{name}` is a class, and `Sequential` takes modules that have been built"
    return Mistake(named.location, message, met, "is not a Module subclass", fix)


def _class_as_module(met: Operation) -> Mistake:
    named = _origin(method_owner(met.span) or _subject(met), met)
    message = f"{code(named)} is a class, and {code(met.span)} needs a module built from it"
    error = r"missing 1 required positional argument: .?self|'str' object has no attribute"
    is_alias = named != method_owner(met.span) and plain_name(named)
    fix = _calling(named, f"Build the `{_class_name(met)}` here") if is_alias else None
    return Mistake(named.location, message, met, error, fix)


def _list_as_layer(met: Operation) -> Mistake:
    given = _subject(met)
    is_starred = isinstance(parent(given), ast.Starred)
    made = _origin(given, met)
    if is_starred or not _has_stray_comma(made):
        star = () if is_starred else (Edit(start_of(given.location), "*"),)
        fix = edits.make_fix("Unpack it with `*`", star, assumption="it holds only modules")
        message = f"`Sequential` takes its modules one by one, and is given a list in {code(given)}"
        return Mistake(given.location, message, met, "is not a Module subclass", fix)
    return _stray_comma(made, met, "is not a Module subclass")


def _has_stray_comma(made: Span) -> bool:
    return isinstance(made.node, ast.Tuple) and len(made.node.elts) == 1


def _stray_comma(made: Span, met: Operation, error: str) -> Mistake:
    only = made.node.elts[0] if isinstance(made.node, ast.Tuple) else made.node
    fix = edits.make_fix(
        "Remove the comma", edits.unwrap(made, only), assumption="no tuple was meant"
    )
    return Mistake(made.location, "the comma after this layer makes it a tuple", met, error, fix)


def _tuple_as_layer(met: Operation) -> Mistake | None:
    layer = met.value("subject")
    around = parent(layer.span) if isinstance(layer, Instance) else None
    if not isinstance(layer, Instance) or not isinstance(around, ast.Tuple):
        return None
    return _stray_comma(child(layer.span, around), met, "'tuple' object is not callable")


def _container_called(met: Operation) -> Mistake:
    name = _class_name(met)
    message = f"a `{name}` only holds modules and cannot be called; call them in a loop"
    layer, fix = met.value("subject"), None
    if isinstance(layer, Instance) and name == "ModuleList" and len(given_to(met.span)) == 1:
        star = [Edit(start_of(given.location), "*") for given in given_to(layer.span)[:1]]
        is_plain = not getattr(layer.span.node, "keywords", True)
        fix = edits.make_fix(
            "Keep them in an `nn.Sequential`",
            (*arguments.call_instead(layer.span, "torch.nn.Sequential"), *star) if is_plain else (),
            assumption="each module takes what the one before it gives",
        )
    return Mistake(met.location, message, met, r'"forward" function|^$|NotImplemented', fix)


def _several_inputs(met: Operation) -> Mistake:
    message = f"a `Sequential` passes on one value, and {code(met.span)} gives it several"
    return Mistake(met.location, message, met, r"forward\(\) takes 2 positional")


def _method_as_data(met: Operation) -> Mistake | None:
    method = _origin(_subject(met), met)
    if not isinstance(method.node, ast.Attribute):
        return None
    message = f"{code(method)} is a method, and is not called"
    return Mistake(method.location, message, met, r"method' object", _calling(method, "Call it"))


def _never_called(met: Operation) -> Mistake:
    message = f"{code(met.span)} is named but not called, so it does nothing"
    return Mistake(met.location, message, met, fix=_calling(met.span, "Call it"))


def _tensor_as_parameter(met: Operation) -> Mistake:
    message = (
        f"{code(met.span)} is a parameter, and cannot be set to a plain tensor; copy into it "
        "under `torch.no_grad()`, or keep the result under another name"
    )
    return Mistake(met.location, message, met, "as parameter")


_READERS: dict[str, Callable[[Operation], Mistake | None]] = {
    "class-given-data": _class_given_data,
    "module-as-tensor": _module_as_tensor,
    "class-as-layer": _class_as_layer,
    "class-as-module": _class_as_module,
    "list-as-layer": _list_as_layer,
    "tuple-as-layer": _tuple_as_layer,
    "container-called": _container_called,
    "several-inputs": _several_inputs,
    "method-as-data": _method_as_data,
    "never-called": _never_called,
    "tensor-as-parameter": _tensor_as_parameter,
}
