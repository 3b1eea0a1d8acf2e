"""Errors that say what sort of value is wrong, and the expressions that make such a value.

Each sort is a named group in `SORTS`, and has a function in `_MAKERS` that recognises those
expressions by their text.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from itertools import dropwhile

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.findings import Fix
from torchsleuth.source.syntax import FUNCTIONS
from torchsleuth.source.values import Span
from torchsleuth_rules.environment import data_errors, missing_values, wrong_kinds
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.calls import library_name
from torchsleuth_rules.support.dataflow import last_name, own_statements, targets
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.places import child, function_name, statement_of
from torchsleuth_rules.support.suspicions import FAIR, RIVAL, SURE, suspected

SORTS = (
    r"(?P<reversed>negative strides?|stride in the given numpy array is negative)",
    r"(?P<fraction>'(?:numpy\.)?float\d*' object cannot be interpreted as an integer"
    r"|positive integer.{0,60}=\d+\.\d|indices must be integers.{0,40}(?:float|__index__)"
    r"|(?:ints|int,|size).{0,80}(?:got|type|not) \W?float|arguments - got \(.{0,80}float)",
    r"(?P<text>instances of .{0,20}'str'|type\(s\) for .{0,40}'str'|'str' object cannot be"
    r"|(?:number|float|int|ints),? (?:not|but got) str|multiply sequence by non-int"
    r"|data type 'str'|too many dimensions 'str')",
    r"(?P<nothing>'NoneType'(?: object has no attribute '(?P<wanted>\w+)')?"
    r"|(?:not|non-iterable|type|got) NoneType|got \(.{0,80}NoneType)",
    r"(?:cannot access )?local variable '(?P<unbound>\w+)' (?:where it|referenced before)",
    r"'(?P<record>_IncompatibleKeys|(?:collections\.)?OrderedDict)' object (?:has no|is not call)",
    r"type (?P<tensor>Tensor|ndarray|float\d\d|int\d\d) is not JSON serializable",
    r"(?P<derived>optimize a non-leaf Tensor)",
    r"(?P<kept>graph leaves\) support the deepcopy)",
    r"(?P<inference>inference tensors?\b)",
    *wrong_kinds.ERRORS,
    *data_errors.ERRORS,
)
_FLIPS = ("flip", "fliplr", "flipud", "rot90")
_ROUNDING = ("int", "round", "ceil", "floor", "long")
_TEXT_SOURCES = ("os.getenv", "os.environ.get", "builtins.input")
_IN_PLACE = (
    *("append", "extend", "insert", "sort", "reverse", "shuffle", "update", "remove"),
    *("backward", "step", "zero_grad", "add_module", "register_buffer"),
)
_WITHOUT_GRAPH = ("detach", "item", "numpy", "size", "len", "int", "float")
_REDUCTIONS = ("sum", "mean", "max", "min", "norm")


def odd_values(site: Site) -> Iterator[Suspicion]:
    if not site.reach.is_condition:
        for sort in site.violation.details.keys() & _MAKERS.keys():
            yield from _MAKERS[sort](site)


def _converted(site: Site, title: str, template: str, assumption: str) -> Fix | None:
    return edits.make_fix(title, edits.wrap(site.span, template), assumption=assumption)


def _is_carried(site: Site) -> bool:
    """Whether this very value reaches the failing statement, under whatever names."""
    links = [reach.link for reach in site.reach.way_back() if reach.link][::-1]
    onward = list(dropwhile("part".__eq__, links))
    return bool(onward) and "part" not in onward and not site.reach.steps


def _reversed(site: Site) -> Iterator[Suspicion]:
    steps = (
        n.step for n in ast.walk(getattr(site.node, "slice", ast.Pass())) if hasattr(n, "step")
    )
    is_flip = last_name(site.node) in _FLIPS and library_name(site.span).startswith("numpy.")
    is_copied = getattr(site.parent, "attr", "") in ("copy", "astype")
    if not is_copied and (is_flip or any(isinstance(step, ast.UnaryOp) for step in steps)):
        fix = _converted(site, "Copy the reversed array", "{}.copy()", "nothing writes through it")
        yield from suspected("gives a view that runs backwards", FAIR, fix)


def _fraction(site: Site) -> Iterator[Suspicion]:
    around = (site.node, *site.index.ancestors(site.node))
    way = (reach.span.node for reach in site.reach.way_back())
    if any(isinstance(n, ast.Call) and last_name(n) == "int" for n in (*around, *way)):
        return
    match site.node:
        case ast.BinOp(left, ast.Div(), right) if last_name(site.parent) not in _ROUNDING:
            whole = f"{site.operand(left, site.node)} // {site.operand(right, site.node)}"
            change = edits.replace(site.span, whole)
            fix = edits.make_fix("Divide with `//`", change, assumption="it may be rounded down")
            yield from suspected("`/` gives a float, even of whole numbers", FAIR, fix)
        case ast.Call() if library_name(site.span) in ("numpy.ceil", "numpy.floor", "numpy.round"):
            fix = _converted(site, "Make it an `int`", "int({})", "it is one number")
            yield from suspected("NumPy rounds to a float", FAIR, fix)
        case ast.BinOp(op=ast.Mult()) if float in map(type, _literals(site)):
            fix = _converted(site, "Make it an `int`", "int({})", "it may be rounded down")
            yield from suspected("gives a float", 1, fix)


def _literals(site: Site) -> list[object]:
    parts = (child(site.span, part) for part in ast.iter_child_nodes(site.node))
    return [literal_at(site.definition_of(p)) for p in parts if isinstance(p.node, ast.expr)]


def _text(site: Site) -> Iterator[Suspicion]:
    call = site.cut.span_at(site.span.location) if isinstance(site.node, ast.Call) else None
    if last_name(site.node) == "add_argument" and not any(
        arguments.argument(call, name) for name in ("type", "action")
    ):
        default = arguments.argument(call, "default")
        kind = type(literal_at(default)) if default else None
        if kind in (int, float):
            typed = arguments.add_argument(call, f"type={kind.__name__}")
            fix = edits.make_fix("Give the flag a type", typed, assumption="it is like its default")
            yield from suspected("without a `type`, a flag that is given stays text", SURE, fix)
    elif _is_carried(site):
        is_read = site.span.text.startswith(("sys.argv[", "os.environ["))
        value = literal_at(site.span)
        is_quoted = isinstance(value, str) and value.strip("-+.e0123456789") == "" and value
        if is_read or is_quoted or library_name(site.span) in _TEXT_SOURCES:
            yield Suspicion("is text, and not a number", strength=FAIR)


def _nothing(site: Site) -> Iterator[Suspicion]:
    yield from missing_values.none_left(site) if site.is_crash else ()
    if not isinstance(site.node, ast.Call) or not _is_carried(site):
        return
    name = last_name(site.node)
    own = [d for d in site.cut.flow.index.definitions(name) if isinstance(d.node, FUNCTIONS)]
    if len(own) == 1 and not any(site.cut.flow.returns_of(own[0])):
        last = list(own_statements(own[0].node))[-1]
        if not any(isinstance(node, ast.Yield | ast.Raise) for node in ast.walk(own[0].node)):
            place = child(own[0], last).location
            yield Suspicion(f"`{name}` ends here, and returns nothing", None, place, SURE)
    elif not own and name in _IN_PLACE and isinstance(site.node.func, ast.Attribute):
        yield Suspicion(f"`{name}` works in place, and gives None", strength=SURE)
    elif library_name(site.span) == "cv2.imread":
        yield Suspicion("gives None for a file that it cannot read", strength=SURE)


def _record(site: Site) -> Iterator[Suspicion]:
    is_keys = site.violation.details["record"] == "_IncompatibleKeys"
    if not isinstance(site.node, ast.Call):
        return
    if is_keys and last_name(site.node) == "load_state_dict":
        yield Suspicion("loads in place, and gives a report rather than the model", strength=SURE)
    elif not is_keys and library_name(site.span) == "torch.load":
        yield Suspicion("gives the saved weights, which need a model to load them", strength=SURE)


def _tensor(site: Site) -> Iterator[Suspicion]:
    way = (reach.span.node for reach in site.reach.way_back())
    is_read = any(last_name(node) in ("item", "float", "int", "tolist") for node in way)
    is_whole = isinstance(site.node, ast.Call) and not site.node.args and not site.node.keywords
    sort, name = site.violation.details["tensor"], last_name(site.node)
    is_numpy = library_name(site.span).startswith("numpy.")
    if is_read or not isinstance(site.node, ast.Call):
        return
    if sort != "Tensor":
        is_number = is_numpy and name in _REDUCTIONS and sort != "ndarray"
        if is_number or name == "numpy" or (is_numpy and sort == "ndarray"):
            fix = _converted(site, "Make it plain Python", "{}.tolist()", "only JSON reads it")
            yield from suspected("is NumPy's, which JSON does not know", 1, fix)
    elif is_whole and name in _REDUCTIONS and not is_numpy:
        fix = _converted(site, "Take the number out", "{}.item()", "it needs no gradient")
        yield from suspected("is a tensor, though of one element", FAIR, fix)


def _derived(site: Site) -> Iterator[Suspicion]:
    is_step = isinstance(site.node, ast.BinOp) or (
        isinstance(site.node, ast.Call) and last_name(site.node) in missing_values.CONVERSIONS
    )
    inner = (node for part in ast.iter_child_nodes(site.node) for node in ast.walk(part))
    is_learnt = is_step and any(
        getattr(node, "arg", "") == "requires_grad"
        or last_name(node) in ("Parameter", "requires_grad_")
        for node in inner
    )
    if is_learnt:
        template, assumption = "{}.detach().requires_grad_()", "this result is what is trained"
        fix = _converted(site, "Make the result the leaf", template, assumption)
        yield from suspected("makes a new tensor out of the one that requires grad", SURE, fix)


def _kept(site: Site) -> Iterator[Suspicion]:
    """Suspects attributes that keep a graph, in a module that failed to deep-copy.

    The methods are searched directly, because the slice of a copy does not pass through them.
    """
    for forward in site.cut.flow.index.definitions("forward") if site.is_crash else ():
        members = getattr(site.cut.flow.index.parent(forward), "body", ())
        methods = (m for m in members if isinstance(m, FUNCTIONS) and m.name != "__init__")
        for statement in (statement for method in methods for statement in own_statements(method)):
            match statement:
                case ast.Assign([ast.Attribute(ast.Name("self"))], value) if (
                    isinstance(value, ast.Call | ast.BinOp | ast.Name)
                    and last_name(value) not in _WITHOUT_GRAPH
                ):
                    place = child(forward, statement).location
                    yield Suspicion("the module keeps this, with its graph", None, place, FAIR)
    if library_name(site.span) == "torch.nn.utils.weight_norm":
        yield Suspicion("keeps a computed weight on the layer", strength=FAIR)


def _inference(site: Site) -> Iterator[Suspicion]:
    """Suspects `inference_mode`, and the attributes that keep a tensor made under it.

    The call that made the tensor may not have been seen, in which case a module has kept it since.
    """
    if site.is_crash:
        index = site.cut.flow.index
        modes = index.attributes_read("inference_mode") or index.calls("inference_mode")
        for mode in modes if len(modes) == 1 else ():
            call = index.parent(mode)
            is_called = isinstance(call, ast.Call) and call.func is mode.node
            yield from _mode(child(mode, call) if call and is_called else mode, 1)
        return
    is_kept = isinstance(site.parent, ast.Assign | ast.Tuple) and not site.reach.is_node
    statement = statement_of(site.span) if is_kept else None
    if statement and function_name(statement) not in ("", "__init__"):
        stored = (n for target in targets(statement.node) for n in ast.walk(target))
        if any(last_name(node) == "self" for node in stored):
            note = "is kept for later calls, even if made in inference mode"
            yield Suspicion(note, place=statement.location)
    if not site.reach.is_node:
        return
    callers = (site.cut.span_at(place) for place in site.reach.callers)
    for span in filter(None, (site.span, *callers)):
        for node in site.cut.flow.index.ancestors(span):
            items = (item.context_expr for item in getattr(node, "items", ()))
            for mode in (*items, *getattr(node, "decorator_list", ())):
                if last_name(mode) == "inference_mode":
                    yield from _mode(child(span, mode), FAIR)
                    yield Suspicion("is made in inference mode, and kept", strength=RIVAL)
                    return


def _mode(place: Span, strength: float) -> Iterator[Suspicion]:
    swapped = arguments.rename_method(place, "no_grad")
    fix = edits.make_fix("Use `no_grad`", swapped, assumption="it has no argument")
    yield from suspected("what is made under this cannot be trained on later", strength, fix, place)


_MAKERS: dict[str, Callable[[Site], Iterator[Suspicion]]] = {
    "reversed": _reversed,
    "fraction": _fraction,
    "text": _text,
    "nothing": _nothing,
    "record": _record,
    "tensor": _tensor,
    "derived": _derived,
    "kept": _kept,
    "inference": _inference,
    "kind": wrong_kinds.wrong_kind,
    "unset": wrong_kinds.unset_attribute,
    "callee": wrong_kinds.refused_call,
    "shadow": wrong_kinds.shadowed_function,
    "scalar": wrong_kinds.squeezed_away,
    "unbound": missing_values.never_bound,
    "past": data_errors.other_length,
    "rows": data_errors.columns_kept,
    "shares": data_errors.rounded_shares,
    "local": data_errors.local_function,
}
