"""What `training_step` and `configure_optimizers` return, and who steps the optimizers."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchsleuth.engine.rule import Failure
from torchsleuth.findings import Fix
from torchsleuth.source.facts import Facts
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.libraries.contracts.lightning.heirs import (
    RULE,
    Heir,
    heir_at,
    heirs_in,
    returned_by,
)
from torchsleuth_rules.libraries.contracts.lightning.monitors import logged_by
from torchsleuth_rules.support import edits
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import calls_in, library_name, method_owner
from torchsleuth_rules.support.dataflow import follow, last_name, own_statements
from torchsleuth_rules.support.places import ancestors, child, header
from torchsleuth_rules.support.statements import insert_after
from torchsleuth_rules.support.wording import code

_SWITCH = "automatic_optimization"
_MANUAL = f"`self.{_SWITCH} = False`"
_TRAINERS = ("lightning.Trainer", "lightning.pytorch.Trainer", "pytorch_lightning.Trainer")


def _automatic_modules(file: Syntax, facts: Facts, method: str) -> Iterator[tuple[Heir, Span]]:
    """Yields (class, method) under automatic optimization, if only Lightning calls `method`."""
    for heir in heirs_in(file, facts, "module"):
        own = heir.methods.get(method)
        if own and not facts.files.mentions(f".{method}(") and _is_automatic(heir):
            yield heir, own


def _is_automatic(heir: Heir) -> bool:
    """Whether `automatic_optimization` is sure to stay on for this class.

    The class, a base, a subclass or code outside any class could switch it off.
    """
    for file in heir.facts.files.mentioning([_SWITCH]):
        for node in file.nodes_mentioning({_SWITCH}):
            is_default = isinstance(node, ast.Assign) and ast.unparse(node.value) == "True"
            if is_default or not isinstance(node, ast.Assign | ast.AnnAssign | ast.FunctionDef):
                continue
            if isinstance(node, ast.FunctionDef) and node.name != _SWITCH:
                continue
            around = (n for n in ancestors(file.span(node)) if isinstance(n, ast.ClassDef))
            cls = next(map(file.span, around), None)
            other = heir_at(cls, heir.facts) if cls else None
            if other is None or cls in heir.lineage or heir.span in other.lineage:
                return False
    return not heir.is_open


def _step_results(file: Syntax, facts: Facts) -> Iterator[Fault]:
    for heir, step in _automatic_modules(file, facts, "training_step"):
        results = returned_by(step)
        works = calls_in(step, "log", "log_dict") and not calls_in(step, "backward", "optimizers")
        if not results and works and _has_optimizer(heir):
            message = "`training_step` returns no loss, so Lightning skips every update"
            yield heir.placed(Fault(message, header(step), is_silent=True))
        for result in results:
            yield from map(heir.placed, _step_result(result))


def _has_optimizer(heir: Heir) -> bool:
    method = heir.methods.get("configure_optimizers")
    return method is not None and any(map(_is_optimizer, calls_in(method)))


def _step_result(result: Span) -> Iterator[Fault]:
    node = result.node
    needed = "but Lightning needs the loss as a tensor, or a dictionary with the key `loss`"
    if isinstance(node, ast.Tuple | ast.List) and node.elts:
        first = child(result, node.elts[0])
        alone = edits.unwrap(result, first.node)
        doubt = "that is the loss, and no hook needs the rest"
        fix = edits.make_fix(f"Return only {code(first)}", alone, assumption=doubt)
        message = f"`training_step` returns {len(node.elts)} values, {needed}"
        yield Fault(message, result.location, (fix,), clue="must return")
    elif last_name(node) == "item" and (owner := method_owner(result)):
        tensor = edits.unwrap(result, owner.node)
        fix = edits.make_fix(f"Return {code(owner)}", tensor, assumption="that is the loss")
        message = f"`training_step` returns a plain number, {needed}"
        yield Fault(message, result.location, (fix,), clue="must return")
    elif (keys := _keys(result)) and "loss" not in keys:
        losses = [key for name, key in keys.items() if "loss" in name.lower()]
        fix = _rekeyed(losses[0], "loss") if len(losses) == 1 else None
        message = "`training_step` returns a dictionary without the key `loss`"
        yield Fault(message, result.location, (fix,), clue="returns a dict")


def _optimizer_results(file: Syntax, facts: Facts) -> Iterator[Fault]:
    for heir, method in _automatic_modules(file, facts, "configure_optimizers"):
        for result in returned_by(method):
            for fault in _optimizer_result(result, heir):
                yield heir.placed(fault, "2.0" if fault.clue == "multiple" else "")


def _optimizer_result(result: Span, heir: Heir) -> Iterator[Fault]:
    parts, keys = _items(result), _keys(result)
    optimizers = _items(parts[0]) or parts if parts else []
    schedulers = (_items(parts[1]) or parts[1:]) if len(parts) == 2 and _items(parts[0]) else []
    if len(parts) == 2 and _is_optimizer(parts[0]) and _is_scheduler(parts[1]):
        fix = _as_dictionary(result, parts[0], parts[1], heir)
        message = (
            f"{code(result)} is read as two optimizers; a scheduler goes into a list of its own, "
            "or under the key `lr_scheduler`"
        )
        yield Fault(message, result.location, (fix,), clue="Unknown configuration")
    elif sum(map(_is_optimizer, optimizers)) > 1:
        message = f"several optimizers need {_MANUAL}, and a `training_step` that steps each"
        yield Fault(message, result.location, clue="multiple")
    elif "optimizer" in keys and "scheduler" in keys and "lr_scheduler" not in keys:
        message = "Lightning ignores the key `scheduler`, so the learning rate never changes"
        fix = _rekeyed(keys["scheduler"], "lr_scheduler")
        yield Fault(message, keys["scheduler"].location, (fix,), is_silent=True)
    elif "monitor" not in keys:
        given = _entry(result, "lr_scheduler")
        for scheduler in filter(_needs_a_monitor, [*schedulers, *filter(None, [given])]):
            message = f"{code(scheduler)} follows a metric, and no `monitor` names one"
            yield Fault(message, scheduler.location, (_monitored(scheduler, heir),), clue="monitor")


def _as_dictionary(result: Span, optimizer: Span, scheduler: Span, heir: Heir) -> Fix | None:
    entries = f'"optimizer": {optimizer.text}, "lr_scheduler": {scheduler.text}'
    if _needs_a_monitor(scheduler):
        if not (metric := _validation_loss(heir)):
            return None
        entries += f', "monitor": "{metric}"'
    return edits.make_fix(
        "Return them in a dictionary",
        edits.replace(result, f"{{{entries}}}"),
        assumption="the scheduler is meant to step once an epoch",
    )


def _monitored(scheduler: Span, heir: Heir) -> Fix | None:
    metric = _validation_loss(heir)
    if not metric or _keys(follow(scheduler)[-1]):
        return None
    described = edits.replace(
        scheduler, f'{{"scheduler": {scheduler.text}, "monitor": "{metric}"}}'
    )
    return edits.make_fix(f"Monitor `{metric}`", described, assumption="it is the metric to follow")


def _validation_loss(heir: Heir) -> str:
    """Returns the one loss that validation logs, or training if there is no validation."""
    step = heir.methods.get("validation_step") or heir.methods.get("training_step")
    names = {name for name in (logged_by(step) or () if step else ()) if "loss" in name.lower()}
    return names.pop() if len(names) == 1 and re.fullmatch(r"[\w/.-]+", min(names)) else ""


def _manual_backward(file: Syntax, facts: Facts) -> Iterator[Fault]:
    for heir, step in _automatic_modules(file, facts, "training_step"):
        for call in calls_in(step, "manual_backward")[:1]:
            if not heir.mentions(_SWITCH):
                message = f"`manual_backward` needs {_MANUAL}"
                fixes = (_switched_off(heir),)
                yield heir.placed(Fault(message, call.location, fixes, clue="manual"))


def _switched_off(heir: Heir) -> Fix | None:
    start, step = heir.methods.get("__init__"), heir.methods.get("training_step")
    bases = calls_in(start, "__init__")
    if not (bases and calls_in(step, "step")):
        return None
    return edits.make_fix(
        "Optimize manually",
        insert_after(bases[0], f"self.{_SWITCH} = False"),
        assumption="`training_step` also clears the gradients and steps every scheduler",
    )


def _hand_stepped(failure: Failure) -> Iterator[Fault]:
    """Finds modules that step their optimizers but leave automatic optimization on."""
    facts = failure.facts
    for file in facts.files.mentioning([".optimizers("]) if facts else ():
        for heir, step in _automatic_modules(file, facts, "training_step") if facts else ():
            if calls_in(step, "optimizers") and (start := heir.methods.get("__init__")):
                message = f"`training_step` steps the optimizers itself, which needs {_MANUAL}"
                yield heir.placed(Fault(message, header(start), (_switched_off(heir),)))


def _automatic_options(failure: Failure) -> Iterator[Fault]:
    is_clipping = "clipping" in failure.incident.message
    option = "gradient_clip_val" if is_clipping else "accumulate_grad_batches"
    for reference in failure.facts.references(_TRAINERS) if failure.facts else ():
        if reference.call and (given := argument(child(reference.span, reference.call), option)):
            message = f"the Trainer cannot apply `{option}` to a module that optimizes manually"
            yield Fault(message, given.location)


def _items(span: Span) -> list[Span]:
    nodes = span.node.elts if isinstance(span.node, ast.Tuple | ast.List) else []
    return [child(span, node) for node in nodes]


def _keys(span: Span) -> dict[str, Span]:
    """Returns the keys of a dictionary literal, or nothing unless all are constants."""
    nodes = span.node.keys if isinstance(span.node, ast.Dict) else []
    keys = {n.value: child(span, n) for n in nodes if isinstance(n, ast.Constant)}
    return {str(name): key for name, key in keys.items()} if len(keys) == len(nodes) else {}


def _entry(span: Span, key: str) -> Span | None:
    pairs = zip(_keys(span), getattr(span.node, "values", ()), strict=False)
    return next((child(span, value) for name, value in pairs if name == key), None)


def _rekeyed(key: Span, name: str) -> Fix | None:
    renamed = edits.replace(key, f'"{name}"')
    return edits.make_fix(f"Call the key `{name}`", renamed, assumption="nothing reads the old key")


def _made_by(span: Span) -> str:
    """Returns the library call that made the value, or "" if its name is assigned repeatedly."""
    function = next((n for n in ancestors(span) if isinstance(n, ast.FunctionDef)), span.node)
    assigned = (t for s in own_statements(function) for t in getattr(s, "targets", ()))
    is_single = sum(ast.unparse(target) == span.text for target in assigned) <= 1
    return library_name(follow(span)[-1]) if is_single else ""


def _is_optimizer(span: Span) -> bool:
    return re.fullmatch(r"torch\.optim\.[A-Z]\w+", _made_by(span)) is not None


def _is_scheduler(span: Span) -> bool:
    return re.search(r"\.lr_scheduler\.|^transformers\..*get_\w*sched", _made_by(span)) is not None


def _needs_a_monitor(span: Span) -> bool:
    inner = _entry(span, "scheduler") if "monitor" not in _keys(span) else None
    return _made_by(inner or span).endswith(".ReduceLROnPlateau")


CONTRACTS = (
    Contract(
        RULE,
        (r"training_?step (?:must return a Tensor|returns a dict, the .?loss)",),
        ("def training_step(",),
        _step_results,
        advice='Return the loss from `training_step`, alone or as `{"loss": loss, ...}`.',
    ),
    Contract(
        RULE,
        (r"to use manual_?backward, please disable",),
        ("manual_backward",),
        _manual_backward,
        advice=f"Set {_MANUAL} in `__init__`, and step the optimizers in `training_step`.",
    ),
    Contract(RULE, (r"multiple optimizers is only .{0,50}\. Set",), in_run=_hand_stepped),
    Contract(
        RULE,
        (
            r"Unknown configuration for model optimizers|multiple optimizers is only .{0,50}\. Set",
            r"must include a monitor when a ReduceLROnPlateau",
        ),
        ("def configure_optimizers(",),
        _optimizer_results,
        advice='Return `{"optimizer": ..., "lr_scheduler": ..., "monitor": ...}`. With several '
        f"optimizers, set {_MANUAL} and step those of `self.optimizers()` in `training_step`.",
    ),
    Contract(
        RULE,
        (r"Automatic gradient (?:clipping|accumulation) is not supported for manual",),
        in_run=_automatic_options,
        advice="Drop the option and do its work in `training_step` (see `self.clip_gradients`).",
    ),
)
