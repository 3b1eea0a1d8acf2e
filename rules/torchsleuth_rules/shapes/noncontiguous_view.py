from __future__ import annotations

import ast

from torchsleuth.engine.rule import Example, Signature
from torchsleuth.findings import Fix
from torchsleuth.provenance.arithmetic import whole_number
from torchsleuth.source.values import Span
from torchsleuth_rules.support.arguments import rename_method
from torchsleuth_rules.support.calls import calls_in, given_to, method_owner
from torchsleuth_rules.support.clashes.clash import Clash
from torchsleuth_rules.support.clashes.programs import program
from torchsleuth_rules.support.clashes.reading import ClashRule
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.places import statement_at
from torchsleuth_rules.support.uses import is_read_at_once, is_temporary, is_written_through

_HEADS = "heads = torch.randn(2, 4, 5, 8).transpose(1, 2)"
_LOGITS = "logits = nn.Linear(4, 9)(torch.randn(2, 6, 4))"


class NoncontiguousView(ClashRule):
    """`view` is called on a tensor whose memory is not laid out for it.

    `transpose`, `permute` and slicing reorder a tensor without moving its data, and `view`
    cannot merge dimensions that are no longer adjacent in memory. `reshape` gives the same
    values and copies only when it has to. A write to such a copy does not reach the original.
    """

    name = "noncontiguous-view"
    concerns = "layout"
    advice = ("Replace `view` with `reshape`.",)
    signatures = (
        Signature("view size is not compatible with input tensor", operations=("view",)),
        Signature(r"invalid argument \d: input is not contiguous", operations=("view",)),
    )
    operations = ("view",)
    examples = (
        Example(
            bad=program(_HEADS, "merged = heads.view(2, 5, 32)"),
            fixed=program(_HEADS, "merged = heads.reshape(2, 5, 32)"),
            raises="view size is not compatible",
            near_misses=(
                program(_HEADS, "merged = heads.contiguous().view(2, 5, 32)"),
                program(_HEADS, "split = heads.view(2, 5, 4, 2, 4)"),
                program("merged = torch.randn(2, 1, 5, 8).transpose(1, 2).view(2, 40)"),
            ),
        ),
        Example(
            bad=program(_LOGITS, "rows = logits[:, :-1].view(-1, 9)"),
            fixed=program(_LOGITS, "rows = logits[:, :-1].reshape(-1, 9)"),
            raises="view size is not compatible",
            near_misses=(program(_LOGITS, "rows = logits[1:].view(-1, 9)"),),
        ),
    )

    def describe(self, clash: Clash) -> str | None:
        subject = clash.input.text if clash.input.span else "the tensor"
        message = f"{subject} is not contiguous, so `view` cannot merge its dimensions"
        return message if _views(clash) else None

    def is_sure(self, clash: Clash) -> bool:
        """Whether the tensor is a temporary. If not, the fix could go where it was made."""
        owner = method_owner(clash.span) if clash.span else None
        return owner is not None and is_temporary(owner)

    def repairs(self, clash: Clash) -> list[Fix | None]:
        return [_as_reshape(_views(clash))]


def _views(clash: Clash) -> list[Span]:
    """Returns the `view` that failed or, if a log does not say which, all in the statement."""
    is_known = clash.conflict or (clash.span and clash.is_observed)
    statement = None if is_known else statement_at(clash.facts, clash.location)
    if statement is None or hasattr(statement.node, "body"):
        return [clash.span] if clash.span else []
    return calls_in(statement, "view", "view_as")


def _as_reshape(calls: list[Span]) -> Fix | None:
    if any(is_written_through(call) or getattr(call.node, "keywords", ()) for call in calls):
        return None
    is_safe = all(_takes_sizes(call) and _may_be_copied(call) for call in calls)
    return make_fix(
        "Use `reshape`, which copies when it must",
        *(rename_method(call, _reshaping(call)) for call in calls),
        assumption=None if is_safe else "neither tensor has to see a later write to the other",
    )


def _takes_sizes(call: Span) -> bool:
    """Whether the call surely takes sizes. A lone argument of `view` may be a dtype."""
    given = given_to(call)
    is_written = any(
        whole_number(size.node, {}) or isinstance(size.node, ast.Tuple) for size in given
    )
    return len(given) > 1 or is_written or last_name(call.node) == "view_as"


def _may_be_copied(call: Span) -> bool:
    owner = method_owner(call)
    return is_read_at_once(call) or (owner is not None and is_temporary(owner))


def _reshaping(call: Span) -> str:
    return last_name(call.node).replace("view", "reshape")
