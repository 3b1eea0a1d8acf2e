"""Fixes that reach the model behind a wrapper, while training still goes through it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.findings import Edit, Fix, Location
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.support import arguments, edits, statements
from torchsleuth_rules.support.dataflow import last_name, own_statements, targets
from torchsleuth_rules.support.places import ancestors, child, parent, scope_of, statement_of
from torchsleuth_rules.support.wording import code

_WITHOUT_GRAD = {"no_grad", "inference_mode"}
# Prefixes of library, module and tensor methods that run no layer.
_RUN_NOTHING = ("get_", "set_", "named_", "save", "resize_", "print_", "num_", "generate", "init_")
_UPKEEP = {"parameters", "state_dict", "modules", "children", "item", "size", "items", "keys"}
_ONLY_SHOW = ("print", "log", "info", "save", "add_", "write")
_DISPATCH = """def forward(self, *args, method="{plain}", **kwargs):
    # DistributedDataParallel averages gradients only for what runs through here.
    return getattr(self, method)(*args, **kwargs)

"""


def call_of(attribute: Span) -> Span | None:
    """Finds the call of the attribute or of a member, as in `model.encoder.embed(x)`."""
    inner = attribute.node
    for node in ancestors(attribute):
        if isinstance(node, ast.Call) and node.func is inner:
            return child(attribute, node)
        if not (isinstance(node, ast.Attribute | ast.Subscript) and node.value is inner):
            break
        inner = node
    return None


def definitions(name: str, facts: Facts, classes: set[ast.AST]) -> list[Span]:
    """Finds the project's methods of that name, preferring those in `classes`."""
    found = [
        file.span(node)
        for file in facts.files.mentioning([name])
        for node in file.statements()
        if isinstance(node, ast.FunctionDef) and node.name == name
        if isinstance(parent(file.span(node)), ast.ClassDef)
    ]
    return [method for method in found if parent(method) in classes] or found


def may_train(attribute: Span, methods: list[Span]) -> bool:
    """Whether the attribute may produce gradients in a step that never calls the wrapper."""
    call = call_of(attribute)
    if call is None or _is_without_grad(call) or _follows_a_forward(attribute):
        return False
    word = last_name(call.node)
    if not methods and (word in _UPKEEP or word.startswith(_RUN_NOTHING)):
        return False
    if methods and not any(map(_may_run_layers, methods)):
        return False
    return any("backward" in _words(method.node) for method in methods) or _feeds_a_loss(call)


def _words(node: ast.AST) -> set[str]:
    return {last_name(part) for part in ast.walk(node)}


def _is_without_grad(span: Span) -> bool:
    for node in (span.node, *ancestors(span)):
        managers = [item.context_expr for item in getattr(node, "items", ())]
        if _WITHOUT_GRAD & set(map(last_name, [*managers, *getattr(node, "decorator_list", ())])):
            return True
    return False


def _may_run_layers(method: Span) -> bool:
    """Whether the method calls or loops over members of `self`, with gradients on.

    One that only makes a tensor, such as an initial hidden state, does not.
    """
    calls = (child(method, node) for node in ast.walk(method.node) if isinstance(node, ast.Call))
    own = (call for call in calls if call.text.startswith(("self", "super")))
    runs = any(last_name(call.node) not in _UPKEEP and not _is_without_grad(call) for call in own)
    loops = (node.iter for node in ast.walk(method.node) if isinstance(node, ast.For))
    return not _is_without_grad(method) and (runs or any("self" in _words(n) for n in loops))


def _follows_a_forward(attribute: Span) -> bool:
    """Whether the same step also calls the wrapper, which enables averaging of all weights."""
    owner = child(attribute, getattr(attribute.node, "value", attribute.node)).text
    loops = (node for node in ancestors(attribute) if isinstance(node, ast.For | ast.While))
    around = {attribute.node, *ancestors(attribute)}
    for node in ast.walk(next(loops, scope_of(attribute))):
        if isinstance(node, ast.Call) and child(attribute, node.func).text == owner:
            call = child(attribute, node)
            statement = statement_of(call)
            block = statements.block_of(statement) if statement else []
            if not around.isdisjoint(block) and not _is_without_grad(call):
                return True
    return False


def _feeds_a_loss(call: Span) -> bool:
    """Whether the call's result reaches a `backward`, or goes where it cannot be followed."""
    names: set[str] = set()
    body = [n for n in own_statements(scope_of(call)) if not hasattr(n, "body")]
    for statement in body:
        nodes = list(ast.walk(getattr(statement, "value", None) or statement))
        if call.node not in nodes and names.isdisjoint(getattr(n, "id", "") for n in nodes):
            continue
        stored = [node for target in targets(statement) for node in ast.walk(target)]
        is_kept = any(isinstance(node, ast.Attribute) for node in stored)
        if isinstance(statement, ast.Return) or is_kept or "backward" in _words(statement):
            return True
        names.update(node.id for node in stored if isinstance(node, ast.Name))
        if not isinstance(statement, ast.Expr) or statement.value is call.node:
            continue
        if last_name(statement.value) in ("append", "extend"):
            names.update(_words(getattr(statement.value, "func", statement)))
        elif not last_name(statement.value).startswith(_ONLY_SHOW):
            return True
    return False


def through_module(attribute: Span, *, is_always_wrapped: bool) -> edits.Edits:
    owner = child(attribute, getattr(attribute.node, "value", attribute.node))
    if is_always_wrapped:
        return edits.wrap(owner, "{}.module")
    return either_way(owner, owner)


def either_way(replaced: Span, owner: Span) -> edits.Edits:
    is_plain = not any(isinstance(node, ast.Call) for node in ast.walk(owner.node))
    text = f'getattr({owner.text}, "module", {owner.text})'
    return edits.replace(replaced, text) if is_plain else ()


def through_forward(attribute: Span, method: Span) -> Fix | None:
    """Routes the call through a `forward` that dispatches to the method it is told to."""
    call, owner, name = call_of(attribute), parent(method), last_name(attribute.node)
    if call is None or getattr(call.node, "func", None) is not attribute.node:
        return None
    if "backward" in _words(method.node) or "method" in _keywords(method.node):
        return None
    own = {getattr(node, "name", ""): node for node in getattr(owner, "body", ())}
    forward = own.get("forward")
    if forward is None:
        is_first = [last_name(base) for base in getattr(owner, "bases", ())] == ["Module"]
        changes = [
            statements.insert_before(method, _DISPATCH.format(plain=name)) if is_first else ()
        ]
    elif "getattr(self, method)" in child(method, forward).text:
        changes = []
    elif "_forward" in own or "method" in _keywords(forward):
        return None
    else:
        changes = list(_dispatching(child(method, forward)))
    return edits.make_fix(
        f"Run {code(name)} through the wrapper's `forward`",
        edits.unwrap(attribute, getattr(attribute.node, "value", attribute.node)),
        arguments.set_argument(call, "method", f'"{name}"'),
        *changes,
        assumption="it uses every trainable layer, and nothing reads the signature of `forward`",
    )


def _keywords(function: ast.AST) -> set[str]:
    return {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}


def _dispatching(forward: Span) -> Iterator[edits.Edits]:
    place = forward.location
    if forward.text.startswith("def forward"):
        word = Location(place.path, place.line, place.column + 4, place.line, place.column + 11)
        yield (Edit(word, "_forward"),)
        yield statements.insert_before(forward, _DISPATCH.format(plain="_forward"))
    else:
        yield ()


def unwrapped_call(entry: Span) -> Span | None:
    calls = (child(entry, n) for n in ast.walk(entry.node) if isinstance(n, ast.Call))
    return next(
        (c for c in calls if "module" in map(last_name, ast.walk(vars(c.node)["func"]))), None
    )


def through_wrapper(call: Span, facts: Facts) -> Fix | None:
    callee = vars(call.node)["func"]
    inner = callee.value if last_name(callee) != "module" else callee
    if not (isinstance(inner, ast.Attribute) and inner.attr == "module"):
        return None
    wrapper = child(call, inner.value).text
    if inner is callee or callee.attr == "forward":
        change = edits.replace(child(call, callee), wrapper)
        return edits.make_fix("Call the wrapper", change, assumption="every rank runs this line")
    methods = definitions(callee.attr, facts, set())
    attribute = child(call, callee)
    fix = through_forward(attribute, methods[0]) if len(methods) == 1 else None
    if fix is None:
        return None
    own = (replace(e, text=wrapper) if e.location == attribute.location else e for e in fix.edits)
    return replace(fix, edits=tuple(own))
