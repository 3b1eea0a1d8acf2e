"""Where data can bring a NaN into a run that has no risky arithmetic."""

import math
from collections.abc import Iterator

from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.lineage import operation_of
from torchsleuth_rules.support.names import DEFAULT_IGNORED, functional
from torchsleuth_rules.support.wording import code

_READERS = ("numpy.loadtxt", "pandas.read_csv", "pandas.read_parquet", "pandas.read_excel")
_FILLERS = ("nan_to_num", "fillna", "dropna", "isnan", "isna")


def likeliest_source(facts: Facts | None) -> tuple[Span, str] | None:
    """A place to look first, with the reason. Only a replay can confirm it."""
    if facts is None:
        return None
    for masking in _maskings(facts):
        return (
            masking.span,
            f"{code(masking.span)} may leave a batch with no target to average over",
        )
    for spread in facts.operations("torch.std", "torch.var"):
        if _may_hold_one(spread):
            return spread.span, f"{code(spread.span)} is NaN when it is given a single value"
    for fill in facts.operations("torch.masked_fill", "Tensor.masked_fill_"):
        if _may_hide_a_row(fill):
            return fill.span, f"a softmax is NaN for a row that {code(fill.span)} masks whole"
    names = (last_name(op.span.node) for trace in facts.traces for op in trace.operations)
    if any(name in _FILLERS for name in names):
        return None
    for reader in facts.operations(*_READERS):
        return reader.span, f"{code(reader.span)} may be reading a missing value"
    return None


def _maskings(facts: Facts) -> Iterator[Operation]:
    for loss in facts.operations(*functional("cross_entropy", "nll_loss")):
        target = loss.tensor("target")
        for origin in target.origins if target else ():
            write = operation_of(origin, loss) if origin.note == "operator.setitem" else None
            value = write.number("value") if write else None
            if write and value is not None and value.constant == DEFAULT_IGNORED:
                yield write


def _may_hold_one(spread: Operation) -> bool:
    values = spread.tensor("input")
    is_unbiased = not spread.operands.keys() & {"unbiased", "correction"}
    size = values.size(0) if values and values.rank == 1 else None
    return is_unbiased and size is not None and size.low == 1 and size.high < math.inf


def _may_hide_a_row(fill: Operation) -> bool:
    """A causal mask always leaves each position itself."""
    value, mask = fill.number("value"), fill.tensor("mask")
    is_causal = mask and any(origin.note.endswith(("tril", "triu")) for origin in mask.origins)
    return value is not None and value.high == -math.inf and not is_causal
