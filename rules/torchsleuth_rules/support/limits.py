"""The argument that sizes a table or a last layer: where it is set, and how to raise it."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from torchsleuth.blame.breach import Breach
from torchsleuth.blame.site import Site
from torchsleuth.provenance.arithmetic import whole_number
from torchsleuth.source.facts import Operand, Operation
from torchsleuth.source.values import Span
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.dataflow import last_name, own_statements, targets
from torchsleuth_rules.support.edits import Edits, replace, shift
from torchsleuth_rules.support.literals import literal_at, set_literal, written_at
from torchsleuth_rules.support.places import child, parent, scope_of, statement_of
from torchsleuth_rules.support.wording import code

_SIZES = {
    **dict.fromkeys(("Embedding", "EmbeddingBag"), ("num_embeddings", 0)),
    **{f"Conv{kind}{n}d": ("out_channels", 1) for kind in ("", "Transpose") for n in (1, 2, 3)},
    "Linear": ("out_features", 1),
    "LazyLinear": ("out_features", 0),
}


@dataclass(frozen=True)
class Limit:
    """`argument` sizes the `layer`, and `source` is the expression to change for another size."""

    layer: str
    argument: Span
    source: Span
    right_name: str = ""

    @property
    def is_counted(self) -> bool:
        """Whether the size is a `len()`. If too low, it counts the wrong thing, or too early."""
        return isinstance(self.source.node, ast.Call) and last_name(self.source.node) == "len"

    @property
    def is_listed(self) -> bool:
        """Whether the size is the length of a plain list, which is more reliable than a number."""
        parts = getattr(self.source.node, "args", ())
        return self.is_counted and not any(isinstance(part, ast.Call) for part in parts)

    @property
    def is_of_distinct(self) -> bool:
        """Whether the size counts distinct values, which is too low if they have gaps."""
        calls = (node for node in ast.walk(self.source.node) if isinstance(node, ast.Call))
        return any(last_name(call) in ("unique", "nunique", "set") for call in calls)

    def raised(self, breach: Breach) -> Edits:
        if self.right_name:
            return replace(self.argument, self.right_name)
        written = literal_at(self.source)
        if breach.excess and type(written) is int:
            return set_literal(self.source, written + breach.excess)
        return shift(self.argument, breach.excess or 0)


def given_size(operation: Operation, *names: str) -> Operand | None:
    """The first of these arguments that the operation's layer, or else its call, was given."""
    given = operation.layer.arguments if operation.layer else operation.operands
    return next((given[name] for name in names if name in given), None)


def size_span(given: Operand, name: str) -> Span:
    """The size argument, or a later `config.name = size` if the config's call lacks it."""
    span = given.span
    if not last_name(span.node).endswith(("Config", "from_pretrained")):
        return span
    statements = (s for s in own_statements(scope_of(span)) if isinstance(s, ast.Assign))
    later = [s.value for s in statements if getattr(s.targets[0], "attr", "") == name]
    return child(span, later[0]) if len(later) == 1 else span


def limit_at(site: Site, breach: Breach, name: str) -> Limit | None:
    """The size of the layer built at the site, or the `name` argument of the failing call."""
    reach, failed, built = site.reach, breach.operation, site.span
    crash = site.cut.graph.crash
    size = None
    if reach.is_node and reach.role == "layer" and reach.side == "bound":
        known = _SIZES.get(last_name(site.node))
        size = argument(built, *known) if known else None
        if size and breach.bound and whole_number(size.node, site.sizes) not in (None, breach.size):
            return None
    elif site.is_crash and failed and (given := given_size(failed, name)):
        built = failed.layer.span if failed.layer else failed.span
        is_on_slice = crash.building is not None and last_name(built.node) in _SIZES
        size = None if is_on_slice else size_span(given, name)
    if size is None:
        return None
    # If another variable holds the needed size, then the wrong variable was passed here.
    needed = breach.sizes[1] if breach.sizes and breach.excess != 1 else None
    taken = {last_name(node) for node in ast.walk(built.node)}
    others = site.sizes.items() if isinstance(size.node, ast.Name) else ()
    right = next((n for n, v in others if v == needed and n.isidentifier() and n not in taken), "")
    source = size if right else _source(site, size, breach)
    return Limit(layer_name(built), size, source, right)


def layer_name(constructor: Span) -> str:
    """What the layer is assigned to or listed as, else the call that builds it."""
    if key := getattr(parent(constructor), "arg", None):
        return code(key)
    statement = statement_of(constructor)
    if statement and getattr(statement.node, "value", None) is constructor.node:
        for target in targets(statement.node):
            return code(child(statement, target))
    return code(constructor)


def _source(site: Site, size: Span, breach: Breach) -> Span:
    if written := written_at(breach.bound):
        # If one constant sets both the values and the size, only the layer's argument can change.
        is_shared = breach.mark and any(o.span == written.span for o in breach.mark.origins)
        return size if is_shared else written.span
    source = site.definition_of(size)
    if isinstance(source.node, ast.Constant):
        return source if breach.size in (None, source.node.value) else size
    return source if isinstance(source.node, ast.Call | ast.BinOp) else size
