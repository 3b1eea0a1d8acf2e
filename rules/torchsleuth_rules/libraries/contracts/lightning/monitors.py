"""Metrics that a callback or a scheduler follows, and that nothing logs."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from difflib import get_close_matches
from fnmatch import fnmatchcase

from torchsleuth.engine.rule import Failure
from torchsleuth.source.facts import Facts
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Span
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.libraries.contracts.lightning.heirs import RULE, heirs_in, package_of
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import called, calls_in, library_name
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.literals import literal_at, set_literal
from torchsleuth_rules.support.places import child, function_name
from torchsleuth_rules.support.wording import code, listed

_WATCHERS = ("EarlyStopping", "ModelCheckpoint")
_LIGHTNINGS_OWN = re.compile(r"epoch$|step$|lr-|.*/dataloader_idx_\d+$")
_MONITORED = re.compile(r"(?:on metric |monitor=)[`']?(?P<key>[^`']{1,200}?)(?:[`']| which)")
_AVAILABLE = re.compile(r"(?:following|metrics are|returned\s+metrics):(.{0,2000}?)(?:\]|$)", re.S)
_MOST_LISTED = 6
# Signs that a metric is recorded without `log`, or that `log` is called through an alias.
_LOGGING_UNSEEN = (
    *("callback_metrics[", "callback_metrics.update(", "callback_metrics |="),
    *(f"self.{name}{end}" for name in ("log", "log_dict") for end in (",", ")", "\n", "\r")),
)


def logged_by(code_with_logs: Span) -> set[str] | None:
    """Returns the logged names, with `*` for an f-string field, or `None` if any is unknown."""
    names: set[str] = set()
    for call in calls_in(code_with_logs, "log", "log_dict"):
        given = argument(call, "name" if last_name(call.node) == "log" else "dictionary", 0)
        if library_name(call) or given is None:  # A logarithm, or another logger.
            continue
        keys = given.node.keys if isinstance(given.node, ast.Dict) else [given.node]
        values = [*map(_spelled, keys)]
        if not all(isinstance(value, str) for value in values):
            return None
        names.update(map(str, values))
    return names


def _spelled(name: ast.AST | None) -> object:
    if isinstance(name, ast.JoinedStr):
        return "".join(str(p.value) if isinstance(p, ast.Constant) else "*" for p in name.values)
    return name.value if isinstance(name, ast.Constant) else None


def _monitors(file: Syntax) -> Iterator[Span]:
    for node in file.nodes_mentioning({"monitor", *_WATCHERS}):
        span = file.span(node)
        if isinstance(node, ast.Dict) and function_name(span) == "configure_optimizers":
            pairs = zip(node.keys, node.values, strict=True)
            yield from (child(span, v) for k, v in pairs if getattr(k, "value", 0) == "monitor")
        elif last_name(node) in _WATCHERS and (callee := called(span)) and package_of(callee):
            position = 0 if last_name(node) == "EarlyStopping" else 2
            if "strict=" not in span.text:
                yield from filter(None, [argument(span, "monitor", position)])


def _all_logged(facts: Facts) -> set[str] | None:
    """Returns every metric that the project logs, or `None` if some may be out of sight."""
    files = facts.files.mentioning(["LightningModule"])
    modules = [heir for file in files for heir in heirs_in(file, facts, "module")]
    if any(heir.is_open for heir in modules) or any(map(facts.files.mentions, _LOGGING_UNSEEN)):
        return None
    names: set[str] = set()
    for file in facts.files.mentioning([".log(", ".log_dict("]):
        if (found := logged_by(file.span(file.tree))) is None:
            return None
        names |= found
    return names if modules and names else None


def _never_logged(file: Syntax, facts: Facts) -> Iterator[Fault]:
    keys = {span: key for span in _monitors(file) if isinstance(key := literal_at(span), str)}
    logged = _all_logged(facts) if keys else None
    for span, key in keys.items() if logged else ():
        known = {key, re.sub(r"_(?:epoch|step)$", "", key)}
        is_logged = any(n in known or fnmatchcase(k, n) for n in logged or () for k in known)
        if logged and not is_logged and not _LIGHTNINGS_OWN.match(key):
            # Early releases also read metrics from the dictionaries that steps return.
            library = "pytorch-lightning" if "pytorch_lightning" in file.text else "lightning"
            yield _fault(span, key, logged, library, "1.3")


def _not_available(failure: Failure) -> Iterator[Fault]:
    message, facts = failure.incident.message[:4000], failure.facts
    monitored, available = _MONITORED.search(message), _AVAILABLE.search(message)
    if not (monitored and facts):
        return
    key = monitored["key"]
    names = set(re.findall(r"[`']([^`',\s][^`']*)[`']", available[1] if available else ""))
    for file in facts.files.mentioning(["monitor", *_WATCHERS]):
        for span in (follow(monitor)[-1] for monitor in _monitors(file)):
            if literal_at(span) != key:
                continue
            if key in (_all_logged(facts) or ()):
                message = (
                    f"{code(key)} is monitored, but the step that logs it has not run; is its "
                    "loader given, and run every epoch?"
                )
                yield Fault(message, span.location)
            else:
                yield _fault(span, key, names - {"epoch", "step"})


def _fault(
    span: Span, key: str, logged: Collection[str], library: str = "", since: str = ""
) -> Fault:
    """Reports an unlogged metric. Fixes suggest only those of the same stage and measure.

    Switching to another stage, or from a loss to an accuracy, would only hide the error.
    """
    stage, measure = key.lower()[:3], _measure(key)
    whole = (name for name in logged if "*" not in name)
    alike = [n for n in whole if n.lower()[:3] == stage and _measure(n) == measure]
    fixes = (
        make_fix(f"Monitor {code(name)}", set_literal(span, name), assumption="that one was meant")
        for name in get_close_matches(key, sorted(alike), n=2, cutoff=0)
    )
    some = listed(map(code, sorted(logged)[:_MOST_LISTED])) or "nothing"
    message = f"{code(key)} is monitored, but never logged; the module logs {some}"
    return Fault(message, span.location, tuple(fixes), library=library, since=since, clue=key)


def _measure(name: str) -> str:
    """Returns what a metric measures: `acc` for both `val_acc` and `valid/accuracy`."""
    words = re.findall(r"[^\W_]+", re.sub(r"_(?:epoch|step)$", "", name.lower()))
    return words[-1][:3] if words else ""


CONTRACTS = (
    Contract(
        RULE,
        (
            r"conditioned on metric .{1,200} which is not available",
            r"could not find the monitored key",
        ),
        ("monitor", *_WATCHERS),
        _never_logged,
        in_run=_not_available,
        advice="Log the metric under that name with `self.log`, in a step that runs every epoch.",
    ),
)
