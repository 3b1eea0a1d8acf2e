"""Finds slips in a module's or dataset's class, such as a misspelt `forward`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from difflib import get_close_matches

from torchsleuth.findings import Edit, Fix, Location
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Class, Function, Instance, Span, Tensor
from torchsleuth_rules.modules.mistake import Mistake
from torchsleuth_rules.support import arguments, edits, statements
from torchsleuth_rules.support.calls import calls_in
from torchsleuth_rules.support.dataflow import last_name, parameters
from torchsleuth_rules.support.places import child, file_lines, header, parent
from torchsleuth_rules.support.wording import code

_OF_EVERY_MODULE = re.compile(
    r"_.*|(?:register|get|set|load|named|to|add)_.*|.*(?:parameters|buffers|modules|children)"
    r"|to|cuda|cpu|xpu|ipu|mtia|type|float|double|half|bfloat16|train|eval|apply|compile"
    r"|zero_grad|state_dict|requires_grad_|share_memory|extra_repr"
)
_OF_MODULES_ONLY = ("", "parameters", "to", "cuda", "state_dict")
_UNBUILT = r"before Module\.__init__|has no attribute '_\w+'"


def faulty_definitions(facts: Facts) -> Iterator[Mistake]:
    seen: set[Class | None] = set()
    for assignment in facts.operations("python.setattr"):
        module, value = assignment.layer, assignment.value("value")
        is_part = isinstance(value, Instance) and value.is_module
        is_part |= isinstance(value, Tensor) and value.role == "parameter"
        is_written = isinstance(assignment.span.node, ast.Attribute)  # Not through `__dict__`.
        if module and is_part and is_written and module.cls not in seen:
            seen.add(module.cls)
            yield from _base_not_built(module, assignment)
    for conflict in facts.conflicts("module-misuse"):
        owner = conflict.operation.value("subject")
        if conflict.variant == "absent" and isinstance(owner, Instance) and owner.cls:
            yield from _absent(owner, owner.cls, conflict.operation, facts)
    for conflict in facts.conflicts("call-mismatch"):
        yield from _misfit(conflict.operation, conflict.message)
    for call in facts.operations("Optimizer.__init__"):
        owner = getattr(call.value("params"), "source", None)
        if isinstance(owner, Instance) and owner.cls:
            yield from _misspelt_constructor(owner.cls, call)


def _base_not_built(module: Instance, assignment: Operation) -> Iterator[Mistake]:
    """Reports a layer that is assigned before `super().__init__()` has run.

    Only the outermost constructor is checked: a subclass may already have initialised the module.
    """
    cls, function = module.cls, assignment.context.function
    own = cls.attributes.get("__init__") if cls else None
    if cls is None or not isinstance(own, Function) or own.span != function:
        return
    is_outermost = assignment.context.stack[-1:] in ((), (module.span,))
    if not is_outermost or cls.opaque or getattr(cls.span.node, "decorator_list", None):
        return
    receiver = parameters(own.node)[:1]
    early = [c for c in calls_in(own.span) if c.location < assignment.location]
    words = {getattr(node, "id", "") for call in early for node in ast.walk(call.node)}
    delegates = any(_may_build(call, receiver) for call in early)
    if delegates or "__new__" in cls.attributes or not words.isdisjoint(("setattr", "object")):
        return
    message = f"{code(assignment.span)} is set before `nn.Module`'s own constructor has run"
    yield Mistake(assignment.location, message, assignment, _UNBUILT, _building_base(own.span, cls))


def _may_build(call: Span, receiver: list[str]) -> bool:
    node = call.node
    if not isinstance(node, ast.Call) or last_name(node) == "super":
        return False
    owner = getattr(node.func, "value", None)
    touched = {getattr(part, "id", "") for part in (owner, *node.args)}
    return last_name(node) == "__init__" or not touched.isdisjoint(receiver)


def _building_base(constructor: Span, cls: Class) -> Fix | None:
    body = constructor.node.body if isinstance(constructor.node, ast.FunctionDef) else []
    body = [s for s in body if not isinstance(getattr(s, "value", None), ast.Constant)] or body
    later = [s for s in body if isinstance(s, ast.Expr) and "__init__" in ast.unparse(s)]
    is_direct = len(cls.order) == 1 and len(cls.libraries) <= 2
    if not body or not is_direct:
        return None
    assumption = "nothing before it is needed to build the base"
    if later and later[0] is body[0]:
        change = [statements.replace_statement(child(constructor, body[0]), "super().__init__()")]
    else:
        change = [statements.insert_before(child(constructor, body[0]), "super().__init__()")]
        change += [statements.delete_statement(child(constructor, s)) for s in later[:1]]
    return edits.make_fix("Call `super().__init__()` first", *change, assumption=assumption)


def _absent(owner: Instance, cls: Class, met: Operation, facts: Facts) -> Iterator[Mistake]:
    name = str(getattr(met.value("name"), "value", ""))
    if not owner.is_module:
        if name in _OF_MODULES_ONLY and "forward" in cls.attributes and not cls.libraries:
            yield _not_a_module(cls, met)
    elif name == "forward":
        if not _may_be_set("forward", facts, cls):
            yield _without_forward(cls, met)
    elif not _OF_EVERY_MODULE.fullmatch(name):
        misspelt = list(_misspelt_constructor(cls, met))
        yield from misspelt
        if not misspelt and not _may_be_set(name, facts) and not _is_a_local(name, cls):
            yield _misspelt_member(owner, name, met)


def _may_be_set(name: str, facts: Facts, within: Class | None = None) -> bool:
    """Whether any line of the project may set the attribute, even under a computed name."""
    signs = {f".{name} =", f".{name}=", f".{name},", f'"{name}"', f"'{name}'"}
    signs |= {"setattr(", "add_module(", "__dict__"} if within is None else set()
    return any(map(facts.files.mentions, signs))


def _is_a_local(name: str, cls: Class) -> bool:
    """Whether the class binds the name as a local, which `unregistered-module` reports."""
    bound = (node for node in ast.walk(cls.span.node) if isinstance(node, ast.Name))
    return any(isinstance(node.ctx, ast.Store) and node.id.endswith(name) for node in bound)


def _not_a_module(cls: Class, met: Operation) -> Mistake:
    message = f"`{cls.name}` has a `forward`, but does not inherit from `nn.Module`"
    error = rf"'{re.escape(cls.name)}' object (?:is not callable|has no attribute)"
    return Mistake(header(cls.span), message, met, error)


def _methods(cls: Class) -> dict[str, Span]:
    """Returns the functions defined anywhere inside the class, including nested ones."""
    inner = (node for node in ast.walk(cls.span.node) if isinstance(node, ast.FunctionDef))
    return {node.name: child(cls.span, node) for node in inner}


def _without_forward(cls: Class, met: Operation) -> Mistake:
    error, methods = r'"forward" function|^$|NotImplemented', _methods(cls)
    if nested := methods.get("forward"):
        outer = getattr(parent(nested), "name", "another block")
        message = f"this `forward` is indented into `{outer}`, so `{cls.name}` has none"
        return Mistake(header(nested), message, met, error, _dedented(nested, cls))
    lowered = {name.lower().strip("_"): name for name in methods}
    for close in get_close_matches("forward", lowered, 1, 0.8):
        meant = methods[lowered[close]]
        message = f"`{cls.name}` has no `forward`: this is spelled `{lowered[close]}`"
        return Mistake(header(meant), message, met, error, _renamed(meant, "forward"))
    siblings = getattr(parent(cls.span), "body", [])
    after = siblings[siblings.index(cls.span.node) + 1 :] if cls.span.node in siblings else []
    if after and getattr(after[0], "name", "") == "forward":
        outside = child(cls.span, after[0])
        message = f"this `forward` is outside `{cls.name}`, which therefore has none"
        return Mistake(header(outside), message, met, error, _shifted(outside, _margin(cls)))
    return Mistake(header(cls.span), f"`{cls.name}` is called, but has no `forward`", met, error)


def _margin(cls: Class) -> str:
    first = child(cls.span, getattr(cls.span.node, "body", [cls.span.node])[0]).location
    return file_lines(cls.span)[first.line - 1][: first.column - 1]


def _dedented(function: Span, cls: Class) -> Fix | None:
    is_last = function.node is getattr(parent(function), "body", [None])[-1]
    return _shifted(function, _margin(cls)) if is_last else None


def _shifted(function: Span, margin: str) -> Fix | None:
    place, lines = function.location, file_lines(function)
    old = lines[place.line - 1][: place.column - 1]
    rows = (n for n in range(place.line, place.end_line + 1) if lines[n - 1].strip())
    return edits.make_fix(
        "Make it a method of the class",
        (
            Edit(Location(place.path, row, 1, row, len(old) + 1), margin)
            for row in rows
            if lines[row - 1].startswith(old)
        ),
        assumption="only its indentation is wrong",
    )


def _renamed(function: Span, name: str) -> Fix | None:
    place, old = function.location, getattr(function.node, "name", "")
    start = place.column + function.text.index(old, len("def"))
    word = Location(place.path, place.line, start, place.line, start + len(old))
    assumption = "nothing calls it by its present name"
    return edits.make_fix(f"Rename it to `{name}`", [Edit(word, name)], assumption=assumption)


def _misspelt_constructor(cls: Class, met: Operation) -> Iterator[Mistake]:
    if any("__init__" in base.attributes for base in cls.order):
        return
    for name, method in _methods(cls).items():
        if name != "__init__" and re.fullmatch(r"_+(?:[int]{3,5}|[int]{3,5}_*)", name):
            message = f"this is spelled `{name}`, so `{cls.name}` is built without it"
            error = r"has no attribute|empty parameter list|__init__\(\) (?:takes|got)"
            yield Mistake(header(method), message, met, error, _renamed(method, "__init__"))


def _misspelt_member(owner: Instance, name: str, met: Operation) -> Mistake:
    read = {operation.layer for operation in met.trace.operations}
    unused = [key for key, value in owner.attributes.items() if value not in read]
    known = [*unused, *(owner.cls.attributes if owner.cls else ())]
    close = get_close_matches(name, [key for key in known if key.isidentifier()], 1, 0.65)
    hint = "".join(f"; it has `{other}`" for other in close)
    fix = edits.make_fix(
        f"Call `{''.join(close)}`",
        arguments.rename_method(met.span, close[0]) if close else (),
        assumption="that is the one that was meant",
    )
    message = f"`{owner.name}` has no `{name}`{hint}"
    return Mistake(met.location, message, met, f"has no attribute '{re.escape(name)}'", fix)


def _misfit(met: Operation, message: str) -> Iterator[Mistake]:
    """A call of a module whose arguments its `forward` does not take."""
    call = met.trace.operations[met.order - 1]
    cls = call.layer.cls if call.name == "Module.__call__" and call.layer else None
    forward = cls.attributes.get("forward") if cls else None
    if cls and isinstance(forward, Function) and "`forward`" in message:
        taken, error = parameters(forward.node), r"forward\(\) (?:takes|missing|got)"
        if taken[:1] != ["self"]:
            message = f"this `forward` has no `self`, so {code(met.span)} does not fit it"
            yield Mistake(header(forward.span), message, met, error)
        else:
            message = f"{code(met.span)} does not fit `{cls.name}.forward({', '.join(taken[1:])})`"
            yield Mistake(met.location, message, met, error)
