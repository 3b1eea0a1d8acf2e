"""Checks the arguments of optimizers and their schedulers."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchsleuth.findings import Edit, Location
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import (
    Device,
    Instance,
    Mapping,
    Sequence,
    Span,
    Tensor,
    Text,
    Value,
)
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.libraries.contracts.pytorch import optimizer_errors
from torchsleuth_rules.libraries.contracts.pytorch.calls import (
    constant,
    faults,
    is_decided,
    is_left_out,
    made_by,
    unprotected,
)
from torchsleuth_rules.support.arguments import remove_argument
from torchsleuth_rules.support.dataflow import follow
from torchsleuth_rules.support.edits import append_call, make_fix, shift, wrap
from torchsleuth_rules.support.lineage import earlier_operations
from torchsleuth_rules.support.literals import written_at
from torchsleuth_rules.support.places import ancestors
from torchsleuth_rules.support.wording import code

_NUMBERS = ("lr", "weight_decay", "eps", "momentum")
_OF_OTHERS = {
    "SGD": ("betas", "eps"),
    "RMSprop": ("betas", "nesterov"),
    **dict.fromkeys(("Adam", "AdamW", "Adamax", "Adagrad", "Adadelta"), ("momentum", "nesterov")),
}
_OTHER_YAML = ("ruamel", "add_implicit_resolver")  # These read 1e-3 as a number.
_EXPONENT = re.compile(r"(\d+)(\.\d*)?[eE]([-+]?)(\d+)")


def _is_torchs(instance: Instance | None) -> bool:
    return bool(instance and instance.kinds and instance.kinds[0].startswith("torch.optim."))


def _built(facts: Facts) -> Iterator[Operation]:
    return (call for call in unprotected(facts, "Optimizer.__init__") if _is_torchs(call.layer))


def _class_name(call: Operation) -> str:
    return call.layer.kinds[0].rpartition(".")[2] if call.layer else ""


def _settings(facts: Facts) -> Iterator[Fault]:
    for call in _built(facts):
        name = _class_name(call)
        if name not in _OF_OTHERS:
            continue
        for keyword in call.operands.keys() & {*_OF_OTHERS[name], "learning_rate"}:
            removal = remove_argument(call.span, keyword) if keyword != "learning_rate" else ()
            fix = make_fix(f"Remove `{keyword}`", removal, assumption=f"`{name}` is meant")
            if is_decided(call) or not call.context.within("branch"):
                yield from faults(call, f"`{name}` takes no `{keyword}`", fix)
        is_still = constant(call, "momentum", 0) == 0 and "2" not in call.operands
        if name == "SGD" and constant(call, "nesterov") and is_still:
            values = (call.value("nesterov"), call.value("momentum"))
            yield from faults(call, "`nesterov` needs a momentum above 0", values=values)
        for keyword in _NUMBERS:
            if isinstance(text := call.value(keyword), Text) and text.value is not None:
                yield from _text_for_number(call, keyword, text, facts)


def _text_for_number(call: Operation, keyword: str, text: Text, facts: Facts) -> Iterator[Fault]:
    written = next((o.span for o in text.origins if o.role == "config"), None)
    message = f"`{keyword}` must be a number, but it is the string {text.value!r}"
    if written is None or isinstance(written.file, Syntax):
        origin = written_at(text)
        if origin is None or not origin.is_assumed:
            yield from faults(call, message, at=origin.location if origin else None)
    elif not any(facts.files.mentioning(_OTHER_YAML)):
        fix = None
        if parts := _EXPONENT.fullmatch(written.text):
            number = f"{parts[1]}{parts[2] or '.0'}e{parts[3] or '+'}{parts[4]}"
            edit = Edit(written.location, number)
            fix = make_fix(f"Write {number}", [edit], assumption="nothing needs it as a string")
            message += ": PyYAML reads an exponent only with a dot before it and a sign"
        yield from faults(call, message, fix, at=written.location)


def _groups(given: Value | None) -> list[tuple[Value, ...]]:
    """The members that each group is sure to have."""
    items = given.items if isinstance(given, Sequence) else ()
    held = [item.entries.get("params") for item in items if isinstance(item, Mapping)]
    if not held:
        return [items]
    return [(one,) if isinstance(one, Tensor) else getattr(one, "items", ()) for one in held]


def _parameters(facts: Facts) -> Iterator[Fault]:
    for call in filter(is_decided, _built(facts)):
        given = call.operands.get("params")
        if given is None:
            continue
        value, named = given.value, code(given.span)
        if isinstance(value, Tensor) and not value.presumed:
            fix = make_fix("Put it in a list", wrap(given.span, "[{}]"), assumption="it is learnt")
            yield from faults(call, f"an optimizer takes a list, but {named} is one tensor", fix)
        elif isinstance(value, Instance) and value.is_module and not _may_hold_tensors(value):
            listed = append_call(given.span, "parameters()")
            fix = make_fix("Pass its parameters", listed, assumption="all of them are learnt")
            yield from faults(call, f"an optimizer takes parameters, but {named} is a module", fix)
        if (read := call.operands.get("read")) and _uses_up(read.span):
            message = f"this uses up the iterator {code(read.span)}, so the optimizer gets nothing"
            yield from faults(call, f"{message}; make it a list first", at=read.location)
        groups = _groups(value)
        for member in (member for group in groups for member in group):
            yield from _member(call, member, facts)
        yield from _shared(call, groups)


def _uses_up(iterator: Span) -> bool:
    """Whether the code that reads the iterator is sure to exhaust it."""
    match [node for node in ancestors(iterator) if not isinstance(node, ast.comprehension)]:
        case [ast.For() as loop, *_]:
            return not any(isinstance(node, ast.Break | ast.Return) for node in ast.walk(loop))
        case [ast.ListComp() | ast.SetComp() | ast.DictComp(), *_]:
            return True
        case [ast.Call() as call, *_] | [ast.GeneratorExp(), ast.Call() as call, *_]:
            return getattr(call.func, "id", "") in ("list", "tuple", "sum", "sorted")
    return False


def _may_hold_tensors(module: Instance) -> bool:
    """Whether iterating over the module may yield tensors."""
    own = (name for cls in (module.cls.order if module.cls else ()) for name in cls.attributes)
    is_own = not {"__iter__", "__getitem__"}.isdisjoint(own)
    return is_own or bool(module.cls and module.cls.opaque) or "Parameter" in module.kinds[0]


def _member(call: Operation, member: Value, facts: Facts) -> Iterator[Fault]:
    if isinstance(member, Instance) and member.is_module:
        yield from faults(call, f"an optimizer takes parameters, but is given a `{member.name}`")
    elif isinstance(member, Sequence) and member.kind in ("list", "iterator"):
        yield from faults(call, "an optimizer takes one flat list, but is given a list of lists")
    elif isinstance(member, Tensor) and member.grad.requires and member.grad.leaf is False:
        step = made_by(member, call)
        if step and not facts.operations("Tensor.retain_grad"):
            message = (
                f"an optimizer can only change leaves, but {code(step.span)} is computed from "
                "one; move, cast and scale a tensor before it requires grad"
            )
            yield from faults(call, message, at=step.location, values=(member.device,))


def _shared(call: Operation, groups: list[tuple[Value, ...]]) -> Iterator[Fault]:
    seen: set[int] = set()
    for group in groups:
        tensors = {one.identity: one for one in group if isinstance(one, Tensor) and one.role}
        for tensor in [tensors[identity] for identity in tensors if identity in seen][:1]:
            made = tensor.origins[-1].span if tensor.origins else None
            whose = f"a parameter of {code(made)}" if made else "a parameter"
            written = follow(call.operands["params"].span)[-1].location
            yield from faults(call, f"{whose} is in more than one of these groups", at=written)
        seen.update(tensors)


def _steps(facts: Facts) -> Iterator[Fault]:
    needs = {
        "ReduceLROnPlateau": ("metrics", "the metric that it watches, such as the validation loss"),
        "LBFGS": ("closure", "a closure that computes the loss and its gradients"),
    }
    for call in filter(is_decided, unprotected(facts, "LRScheduler.step", "Optimizer.step")):
        name = _class_name(call)
        if name in needs and not call.operands and is_left_out(call, needs[name][0]):
            yield from faults(call, f"the `step` of a `{name}` needs {needs[name][1]}")


def _resumed_schedules(facts: Facts) -> Iterator[Fault]:
    for call in filter(is_decided, unprotected(facts, "LRScheduler.__init__")):
        is_base = _class_name(call).lstrip("_") == "LRScheduler"
        name = "1" if is_base and "1" in call.operands else "last_epoch"
        last, optimizer = constant(call, name), call.value("optimizer")
        if last is None or last < 0 or not isinstance(optimizer, Instance):
            continue
        uses = [op for op in earlier_operations(call) if _involves(op, optimizer)]
        is_new = [op.name for op in uses] == ["Optimizer.__init__"] and _is_torchs(optimizer)
        if is_new and not any(facts.files.mentioning(["initial_lr"])):
            message = (
                f"a `last_epoch` of {last} resumes a schedule, but the optimizer is new and has "
                "no `initial_lr`; a fresh run starts at -1"
            )
            given, place = call.operands[name], _outermost_own(call)
            passed = follow(given.span, call.context.stack)
            own = next((span for span in passed if span.location.touches(place)), None)
            fix = make_fix("Subtract 1", shift(own, -1), assumption="it counts the epochs done")
            yield from faults(
                call, message, fix if last == 0 else None, at=place, values=(given.value,)
            )


def _outermost_own(call: Operation) -> Location:
    """Returns the call that builds the object, rather than a `super().__init__` inside it."""
    return (call.layer.span if call.layer else call.span).location


def _involves(call: Operation, instance: Instance) -> bool:
    given = (operand.value for operand in call.operands.values())
    parts = (part for value in given for part in getattr(value, "elements", None) or (value,))
    return call.layer is instance or any(part is instance for part in parts)


def _stranded_state(facts: Facts) -> Iterator[Fault]:
    """Finds optimizer state that is loaded before the model moves, and so stays on the CPU."""
    for load in facts.operations("Optimizer.load_state_dict"):
        optimizer = load.layer
        if optimizer is None or not load.trace.is_script or not _has_state(optimizer):
            continue
        weights = optimizer.arguments["params"].value
        devices = {_kind(getattr(weight, "device", None)) for weight in _groups(weights)[0]}
        model, operations = getattr(weights, "source", None), load.trace.operations
        moves = [op for op in operations if op.name == "Module.to" and op.layer is model]
        if devices != {"cpu"} or not moves or moves[0].order < load.order:
            continue
        move, later = moves[0], operations[moves[0].order :]
        uses = (op for op in later if _involves(op, optimizer))
        step = next((op for op in uses if op.name != "Optimizer.zero_grad"), None)
        is_moved = _kind(move.value("device")) == "cuda" and not move.context.excludes(load.context)
        if step and step.name.endswith(".step") and is_moved and not _touches_state(facts):
            message = (
                "this leaves the optimizer's state on the CPU, as the model only moves to the GPU "
                f"later, at {move.location}; move the model first"
            )
            yield from faults(step, message, at=load.location)


def _has_state(optimizer: Instance) -> bool:
    momentum = optimizer.arguments.get("momentum")
    has_momentum = bool(momentum and getattr(momentum.value, "constant", None))
    is_known = optimizer.name in _OF_OTHERS and "params" in optimizer.arguments
    return is_known and _is_torchs(optimizer) and (optimizer.name != "SGD" or has_momentum)


def _kind(device: Value | None) -> str | None:
    if isinstance(device, Text):
        return (device.value or "").partition(":")[0]
    return device.kind if isinstance(device, Device) else None


def _touches_state(facts: Facts) -> bool:
    return any(facts.files.mentioning([".state.values", ".state.items", ".state["]))


CONTRACTS = (
    Contract(
        "invalid-argument",
        (
            r"not supported between instances of '(?:float' and 'str|str' and '(?:float|int))'",
            r"Nesterov momentum requires|__init__\(\) got an unexpected keyword argument "
            r"'(?:momentum|nesterov|betas|eps|learning_rate)'",
        ),
        in_traces=_settings,
    ),
    Contract(
        "invalid-argument",
        (
            r"params argument given to the optimizer|optimizer can only optimize Tensors",
            r"some parameters appear in more than one parameter group",
        ),
        in_traces=_parameters,
    ),
    Contract(
        "invalid-argument",
        (r"step\(\) missing 1 required positional argument: '(?:metrics|closure)'",),
        in_traces=_steps,
    ),
    Contract("invalid-argument", (r"'initial_lr' is not specified",), in_traces=_resumed_schedules),
    Contract("device-mismatch", (), in_traces=_stranded_state),
    *optimizer_errors.CONTRACTS,
)
