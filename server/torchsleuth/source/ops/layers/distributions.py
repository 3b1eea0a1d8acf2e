"""`Categorical` and `Normal`, which policies draw their actions from."""

from __future__ import annotations

from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.dtypes import chosen
from torchsleuth.source.ops.common.ranges import bounded
from torchsleuth.source.ops.common.results import result
from torchsleuth.source.ops.common.sizes import broadcast, spliced
from torchsleuth.source.values import NONE, Shape, Tensor, Unknown, Value

_CATEGORICAL = "torch.distributions.Categorical"
_NORMAL = "torch.distributions.Normal"


@operation(f"{_CATEGORICAL}.__init__", signature="probs, logits, validate_args")
def build_categorical(call: Call) -> Value:
    # Both are normalized, so neither is the argument as it was given.
    call.set_attribute("probs", Unknown())
    call.set_attribute("logits", Unknown())
    return NONE


def _scores(call: Call) -> Tensor | None:
    scores = call.tensor("logits") if call.given("logits") else call.tensor("probs")
    return scores if scores and scores.rank else None


@operation(f"{_CATEGORICAL}.sample", signature="sample_shape")
def draw_category(call: Call) -> Value:
    scores = _scores(call)
    if scores is None or call.given("sample_shape"):
        return Unknown()
    values = bounded(0, scores.size(-1).high - 1)
    return result(call, (scores,), spliced(scores, -1), chosen(call, "int64"), values)


@operation(f"{_CATEGORICAL}.log_prob", signature="value")
def category_likelihood(call: Call) -> Value:
    scores, value = _scores(call), call.tensor("value")
    if scores is None or value is None:
        return Unknown()
    shape = broadcast(call, spliced(scores, -1), value.shape, "value")
    return _with_own_graph(call, scores, shape)


@operation(f"{_CATEGORICAL}.entropy")
def category_entropy(call: Call) -> Value:
    scores = _scores(call)
    return _with_own_graph(call, scores, spliced(scores, -1)) if scores else Unknown()


@operation(f"{_NORMAL}.__init__", signature="loc, scale, validate_args")
def build_normal(call: Call) -> Value:
    # Both are broadcast, so neither is the argument as it was given.
    call.set_attribute("loc", Unknown())
    call.set_attribute("scale", Unknown())
    return NONE


@operation(f"{_NORMAL}.sample", signature="sample_shape")
@operation(f"{_NORMAL}.rsample", signature="sample_shape")
def draw_normally(call: Call) -> Value:
    mean, spread = call.tensor("loc"), call.tensor("scale")
    if mean is None or spread is None or call.given("sample_shape"):
        return Unknown()
    shape = broadcast(call, mean.shape, spread.shape, "loc", "scale")
    drawn = result(call, (mean, spread), shape, None)
    return drawn if call.name.endswith("rsample") else drawn.updated(grad=call.cut(mean, spread))


def _with_own_graph(call: Call, scores: Tensor, shape: Shape) -> Tensor:
    """What backward needs are copies, so a later write to an input does no harm."""
    made = result(call, (scores,), shape, scores.dtype)
    call.save(result(call, (scores,), shape, scores.dtype))
    return made
