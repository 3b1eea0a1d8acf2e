from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Evidence, Finding, Fix
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth.source.versions import format_version
from torchsleuth_rules.support import observed
from torchsleuth_rules.support.blame import amended, failing_operations
from torchsleuth_rules.support.dataflow import binder, follow, targets
from torchsleuth_rules.support.edits import make_fix, wrap
from torchsleuth_rules.support.lineage import earlier_operations, runs_before
from torchsleuth_rules.support.places import child, raised_statement, statement_of
from torchsleuth_rules.support.wording import callee, code, listed

_UNPACK = "python.unpack"
_RETURNS_OUTPUTS_SINCE = (4,)

_PROGRAM = """
import torch
from transformers import BertConfig, BertModel

config = BertConfig(
    vocab_size=20, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
)
model = BertModel(config)
states, pooled = model(torch.randint(20, (2, 5)){option}){ending}
features = torch.relu(pooled)
"""


class ModelOutputUnpacking(Rule):
    """A transformers `ModelOutput` is unpacked as if it were a tuple.

    Since transformers 4, models return an object that iterates like a dict. `loss, logits =
    model(...)` therefore binds the strings `"loss"` and `"logits"`, and the error comes where
    one of them is first used as a tensor. The installed release decides, or else the pinned one.
    """

    name = "model-output-unpacking"
    advice = (
        "Read the fields by name, as in `output.loss`, or call the model with `return_dict=False`.",
    )
    signatures = (
        Signature(r"must be Tensor, not str\b"),
        Signature(r"(?P<count>too many|not enough) values to unpack", priority=-3),
        Signature(
            r"\bstr.? object has no attribute "
            r".?(?P<attribute>backward|dim|size|shape|view|reshape|squeeze|unsqueeze|mean"
            r"|sum|item|detach|cpu|float|contiguous|permute|transpose|argmax|softmax"
            r"|log_softmax|max|dtype|flatten|masked_fill)\b"
        ),
        Signature(
            r"unsupported operand type\(s\) for (?:/=?: .?str.? and "
            r".?(?:int|float|Tensor)|\S{0,3}: .?(?:str.? and .?Tensor|Tensor.? and .?str))\b"
        ),
        Signature("string indices must be integers, not .?tuple"),
        Signature("string indices must be integers(?!, not)", frame=r"\[ ?(?::|\.\.\.|-?\d+) ?,"),
        Signature(
            "^string indices must be integers$", priority=-1, frame="logits|hidden|pooled|output"
        ),
    )
    examples = (
        Example(
            bad=_PROGRAM.format(option="", ending=""),
            fixed=_PROGRAM.format(option="", ending="[:2]"),
            raises="must be Tensor, not str",
            near_misses=(
                _PROGRAM.format(option=", return_dict=False", ending=""),
                _PROGRAM.format(option="", ending=".to_tuple()"),
            ),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        version = facts.versions.effective("transformers")
        if version and version < _RETURNS_OUTPUTS_SINCE:
            return
        for target in dict.fromkeys(operation.span for operation in facts.operations(_UNPACK)):
            if _unpacked_value(target) is not None:
                yield self._finding(target, facts, is_sure=version is not None)

    def diagnose(self, failure: Failure) -> Finding | None:
        facts = failure.facts
        target = _nearest_unpacking(failure) or _unpacking_behind(failure)
        if facts and target:
            is_known = any(operation.span == target for operation in facts.operations(_UNPACK))
            finding = self._finding(target, facts, is_sure=False)
            finding = replace(finding, certainty="proven" if is_known else "likely")
            return amended(finding, evidence=observed.operand_evidence(failure.observation))
        if "count" in failure.details or (
            facts and failure.stack and not _uses_transformers(facts)
        ):
            return None
        message = "a string is used as a tensor, as happens when a `ModelOutput` is unpacked"
        return self.finding(message, failure.site, certainty="unknown")

    def _finding(self, target: Span, facts: Facts, *, is_sure: bool) -> Finding:
        value = _unpacked_value(target) or target
        names = [name for name in _names(target) if name != "_"] or ["the targets"]
        source = callee(follow(value)[-1])
        return self.finding(
            f"unpacking the output of {source} yields its keys, so "
            f"{listed(map(code, names[:3]))} {'is a string' if len(names) == 1 else 'are strings'}",
            target.location,
            certainty="proven" if is_sure else "likely",
            label="gets keys such as 'loss' and 'logits'",
            evidence=_version_note(facts),
            fixes=[_as_tuple(target, value, facts)],
        )


def _unpacked_value(target: Span) -> Span | None:
    """Returns the value that an assignment unpacks. A loop over the keys may be deliberate."""
    statement = statement_of(target)
    node = statement.node if statement else None
    is_unpacking = isinstance(target.node, ast.Tuple | ast.List) and isinstance(node, ast.Assign)
    return child(target, node.value) if is_unpacking and isinstance(node, ast.Assign) else None


def _names(target: Span) -> list[str]:
    parts = getattr(target.node, "elts", [])
    return [child(target, part).text for part in parts if not isinstance(part, ast.Starred)]


def _as_tuple(target: Span, value: Span, facts: Facts) -> Fix | None:
    """Slices the output, which gives the values of both a `ModelOutput` and a tuple."""
    parts = getattr(target.node, "elts", [])
    if target.node not in targets(getattr(statement_of(target), "node", target.node)):
        return None
    template = f"{{}}[:{len(parts)}]"
    if any(isinstance(part, ast.Starred) for part in parts):
        pin = facts.versions.pinned("transformers")
        template = "{}[:]" if pin and pin.version < _RETURNS_OUTPUTS_SINCE else "{}.to_tuple()"
    return make_fix(
        "Unpack the output's values",
        wrap(value, template),
        assumption="the names are in the order of the output's fields, whatever the model is given",
    )


def _nearest_unpacking(failure: Failure) -> Span | None:
    """Returns the last unpacking that the interpreter saw before the line that raised."""
    facts = failure.facts
    unpackings = [o for o in facts.operations(_UNPACK) if _unpacked_value(o.span)] if facts else []
    behind = _unpacking_behind(failure)
    if behind and any(operation.span == behind for operation in unpackings):
        return behind
    for site in failing_operations(failure)[:1]:
        for operation in (site, *earlier_operations(site)):
            if operation in unpackings:
                return operation.span
    for frame in reversed(failure.stack):
        if near := [o for o in unpackings if runs_before(o, frame)]:
            return near[-1].span
    spans = {operation.span for operation in unpackings}
    return spans.pop() if len(spans) == 1 and "count" not in failure.details else None


def _unpacking_behind(failure: Failure) -> Span | None:
    """The assignment that unpacked a call's result into a name on the line that raised."""
    line = raised_statement(failure)
    if line is None or "count" in failure.details:
        return None
    for node in ast.walk(line.node):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            for name in follow(child(line, node)):
                statement = binder(name)
                if statement and isinstance(statement.node, ast.Assign):
                    target, value = statement.node.targets[0], statement.node.value
                    is_result = isinstance(follow(child(statement, value))[-1].node, ast.Call)
                    if isinstance(target, ast.Tuple) and is_result:
                        return child(statement, target)
    return None


def _uses_transformers(facts: Facts) -> bool:
    return facts.files.mentions("transformers")


def _version_note(facts: Facts) -> Iterator[Evidence]:
    pin, installed = facts.versions.pinned("transformers"), facts.versions.installed("transformers")
    if pin and installed and pin.version < _RETURNS_OUTPUTS_SINCE <= installed:
        yield Evidence(
            "source",
            f"{pin.location} pins `transformers{pin}`, which returned tuples, but "
            f"{format_version(installed)} is installed",
        )
