"""The size of a layer that is too small: where it is set, and how to enlarge it."""

from __future__ import annotations

import ast
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from torchsleuth.engine.rule import Failure
from torchsleuth.findings import Location, Related
from torchsleuth.source.facts import Operation
from torchsleuth.source.values import Number, Origin, Span, as_number
from torchsleuth_rules.support.arguments import argument, set_argument
from torchsleuth_rules.support.dataflow import follow, last_name, own_statements, targets
from torchsleuth_rules.support.edits import Edits, shift
from torchsleuth_rules.support.lineage import construction
from torchsleuth_rules.support.literals import set_literal, written_at
from torchsleuth_rules.support.observed import setting_behind
from torchsleuth_rules.support.places import child, parent, scope_of, span_at, statement_of
from torchsleuth_rules.support.wording import code

if TYPE_CHECKING:
    from torchsleuth.replay.observations import Layer


@dataclass(frozen=True)
class Capacity:
    """`chain` runs from the constructor's argument back to the expression that it stands for.

    `omitted` names the argument if it is left at its default, and `chain` is then the call.
    `setting` declares the size, where only a replay could tell that.
    """

    size: Number | None
    constructor: Span
    chain: tuple[Span, ...]
    omitted: str = ""
    setting: Location | None = None

    @property
    def written(self) -> Origin | None:
        return written_at(self.size)

    def place(self, outgrown_by: Number | None = None) -> Location:
        """Where to change it."""
        if self._grows_with(outgrown_by):
            return self.chain[0].location
        return self.written.location if self.written else self.setting or self.chain[-1].location

    @property
    def layer_name(self) -> str:
        """What the layer is assigned to or listed as, else the call that builds it."""
        if key := getattr(parent(self.constructor), "arg", None):
            return code(key)
        statement = statement_of(self.constructor)
        if statement and getattr(statement.node, "value", None) is self.constructor.node:
            for target in targets(statement.node):
                return code(child(statement, target))
        return code(self.constructor)

    @property
    def is_counted(self) -> bool:
        """Whether it is the length of a list of names, so less open to doubt than a bare number."""
        node = self.chain[-1].node
        is_length = isinstance(node, ast.Call) and last_name(node) == "len"
        return is_length and not any(isinstance(a, ast.Call) for a in getattr(node, "args", ()))

    @property
    def doubt(self) -> int:
        """How often such a size is too small: a count of distinct ids more than `max() + 1`."""
        words = {last_name(node) for node in ast.walk(self.chain[-1].node)}
        if words & {"unique", "nunique", "set"}:
            return 2
        return 0 if "max" in words and isinstance(self.chain[-1].node, ast.BinOp) else 1

    def as_run(self, size: Number | None) -> Capacity:
        """With the size that a run showed, since its command line may have overridden ours."""
        agrees = self.size and size and self.size.same(size)
        return self if agrees or size is None else replace(self, size=size)

    def related(self, message: str) -> Related:
        return Related(self.constructor.location, f"{self.layer_name} {message}")

    def enlarged(self, amount: int, outgrown_by: Number | None = None) -> Edits:
        written, size = self.written, self.size.integer if self.size else None
        if self.omitted:
            return set_argument(self.constructor, self.omitted, str(size + amount)) if size else ()
        if written and size is not None and not self._grows_with(outgrown_by):
            return set_literal(written.span, size + amount)
        return shift(self.chain[0], amount)

    def _grows_with(self, value: Number | None) -> bool:
        """Whether one constant sets both, so that only the layer's argument can part them."""
        written = self.written
        return bool(written and value and any(o.span == written.span for o in value.origins))


def capacity_of(operation: Operation, *names: str) -> Capacity | None:
    """By the first of these arguments that the operation's layer, or else its call, was given."""
    layer = operation.layer
    given = layer.arguments if layer else operation.operands
    name = next((name for name in names if name in given), None)
    if name is None:
        return None
    operand = given[name]
    built = construction(layer, operation) if layer else operation
    chain = follow(
        _set_later(operand.span, name) or operand.span, built.context.stack if built else ()
    )
    return Capacity(as_number(operand.value), layer.span if layer else operation.span, tuple(chain))


def observed_capacity(
    failure: Failure, layer: Layer | None, size: int, name: str, position: int
) -> Capacity | None:
    """That of a layer which a replay saw, given the constructor argument that sets it."""
    constructor = span_at(failure.facts, layer.constructed_at) if layer and layer.direct else None
    if constructor and not isinstance(constructor.node, ast.Call):
        value = getattr(constructor.node, "value", None)
        constructor = child(constructor, value) if value else None
    given = argument(constructor, name, position)
    if constructor is None or given is None:
        return None
    chain = tuple(follow(given))
    is_passed_in = isinstance(chain[-1].node, ast.Name | ast.Attribute | ast.Subscript)
    setting = setting_behind(failure.observation, size, last_name(chain[-1].node))
    declared = setting.location if setting and is_passed_in else None
    return Capacity(Number(size), constructor, chain, setting=declared)


def _set_later(config: Span, name: str) -> Span | None:
    """The value of `config.name = value`, for a setting that the config's call does not give."""
    if not last_name(config.node).endswith(("Config", "from_pretrained")):
        return None
    values = [
        child(config, statement.value)
        for statement in own_statements(scope_of(config))
        if isinstance(statement, ast.Assign) and getattr(statement.targets[0], "attr", "") == name
    ]
    return values[0] if len(values) == 1 else None
