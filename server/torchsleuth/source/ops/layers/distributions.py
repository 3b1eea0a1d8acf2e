"""Models `torch.distributions`, tracking each distribution's batch shape and event shape."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.arguments import items_of, shape_of
from torchsleuth.source.ops.common.dtypes import chosen, floated
from torchsleuth.source.ops.common.ranges import bounded
from torchsleuth.source.ops.common.results import created, result
from torchsleuth.source.ops.common.sizes import (
    INVALID,
    broadcast,
    require,
    require_fit,
    with_trailing,
)
from torchsleuth.source.values import (
    NO_GRAD,
    NONE,
    SCALAR,
    Instance,
    Number,
    Sequence,
    Shape,
    Tensor,
    Unknown,
    Value,
)

_PACKAGE = "torch.distributions."
# Attribute keys; those in angle brackets cannot clash with a program's. `_BATCH` holds a tensor
# that has the batch shape and the parameters' autograd graph.
_BATCH, _EVENT, _CLASSES = "<batch>", "event_shape", "<classes>"


class _Family(NamedTuple):
    """A kind of distribution. `ranks` gives each parameter's number of non-batch dimensions."""

    parameters: str
    ranks: tuple[int, ...] = (0, 0, 0)
    draws_vectors: bool = False


_WRAPPERS = ("Independent", "MixtureSameFamily", "TransformedDistribution")
_ELEMENTWISE = ("TanhTransform", "SigmoidTransform", "ExpTransform", "SoftplusTransform")
_SCORES = _Family("probs, logits", (1, 1))
_FAMILIES = {
    "Categorical": _SCORES,
    **dict.fromkeys(("Normal", "LogNormal", "Laplace", "Cauchy", "Gumbel"), _Family("loc, scale")),
    **dict.fromkeys(("Bernoulli", "Geometric"), _Family("probs, logits")),
    **dict.fromkeys(("Exponential", "Poisson"), _Family("rate")),
    **dict.fromkeys(("HalfNormal", "HalfCauchy"), _Family("scale")),
    **dict.fromkeys(("Binomial", "NegativeBinomial"), _Family("total_count, probs, logits")),
    "Weibull": _Family("scale, concentration"),
    "Chi2": _Family("df"),
    "Pareto": _Family("scale, alpha"),
    "Kumaraswamy": _Family("concentration1, concentration0"),
    "RelaxedBernoulli": _Family("temperature, probs, logits"),
    "RelaxedOneHotCategorical": _Family("temperature, probs, logits", (0, 1, 1), True),
    "LowRankMultivariateNormal": _Family("loc, cov_factor, cov_diag", (1, 2, 1), True),
    "Uniform": _Family("low, high"),
    "Beta": _Family("concentration1, concentration0"),
    "Gamma": _Family("concentration, rate"),
    "StudentT": _Family("df, loc, scale"),
    "OneHotCategorical": _SCORES._replace(draws_vectors=True),
    "OneHotCategoricalStraightThrough": _SCORES._replace(draws_vectors=True),
    "Dirichlet": _Family("concentration", (1,), True),
    "MultivariateNormal": _Family(
        "loc, covariance_matrix, precision_matrix, scale_tril", (1, 2, 2, 2), True
    ),
}


def _build(family: _Family, call: Call) -> Value:
    given: dict[str, tuple[Tensor, int]] = {}
    for name, rank in zip(family.parameters.split(", "), family.ranks, strict=False):
        call.set_attribute(name, Unknown())
        if type(call.value(name)) is Number:
            given[name] = created(call, SCALAR, None).updated(device=None), rank
        elif call.given(name):
            given[name] = call.tensor(name) or Tensor(presumed=True), rank
    if not given or any(len(tensor.shape.dims) < rank for tensor, rank in given.values()):
        return NONE
    first, (lead, _) = next((one for one in given.items() if one[1][1]), next(iter(given.items())))
    batch = SCALAR
    for name, (tensor, own) in given.items():
        if own and name != first and (tensor.size(-own).low > 1 and lead.size(-1).low > 1):
            require(call, "broadcast-mismatch", lead.size(-1), tensor.size(-own), first, name)
        batch = broadcast(call, batch, with_trailing(tensor, own, ()), first, name)
    tensors = tuple(t for name, (t, _) in given.items() if type(call.value(name)) is not Number)
    dtype = floated(call, tensors[0].dtype, "torch") if tensors else chosen(call, "float32")
    if len({tensor.dtype and tensor.dtype.name for tensor in tensors}) > 1:
        dtype = None
    whole = result(call, tensors, Shape(*batch), dtype) if tensors else created(call, batch, dtype)
    call.set_attribute(_BATCH, whole)
    call.set_attribute(_EVENT, Sequence.of(lead.shape.dims[-1:] * family.draws_vectors, "size"))
    if family is _SCORES:
        call.set_attribute(_CLASSES, lead.size(-1))
    # torch broadcasts or normalises the parameters, so each attribute is a derived tensor.
    for name, (tensor, own) in given.items():
        shape = Shape((*batch.dims, *tensor.shape.dims[len(tensor.shape.dims) - own :]), batch.open)
        if name == "temperature":
            continue
        for alias in ("probs", "logits") if name in ("probs", "logits") else (name,):
            grad = tensor.grad._replace(leaf=None)
            call.set_attribute(alias, whole.derive(shape=shape, grad=grad, dtype=dtype))
    return NONE


def _parts(distribution: Value | None) -> tuple[Tensor, tuple[Number, ...]] | None:
    """The tensor that stands for the batch, and the sizes of one draw."""
    attributes = distribution.attributes if type(distribution) is Instance else {}
    batch = attributes.get(_BATCH)
    return (batch, shape_of(attributes.get(_EVENT)).dims) if type(batch) is Tensor else None


@operation(
    f"{_PACKAGE}Independent.__init__", signature="base_distribution, reinterpreted_batch_ndims"
)
def build_independent(call: Call) -> Value:
    base, count = call.value("base_distribution"), call.integer("reinterpreted_batch_ndims")
    call.set_attribute("base_dist", base or Unknown())
    parts = _parts(base)
    # A subclass may override sampling, so only torch's own classes are followed.
    if parts and type(base) is Instance and base.cls is None and count is not None:
        batch, event = parts
        dims = batch.shape.dims
        if 0 <= count <= len(dims):
            call.set_attribute(_BATCH, batch.derive(shape=with_trailing(batch, count, ())))
            call.set_attribute(_EVENT, Sequence.of((*dims[len(dims) - count :], *event), "size"))
            if _CLASSES in base.attributes:
                call.set_attribute(_CLASSES, base.attributes[_CLASSES])
    return NONE


def _draw(call: Call) -> Value:
    parts, wanted = _parts(call.layer), call.value("sample_shape")
    if parts is None or call.layer is None:
        return Unknown()
    batch, event = parts
    many = SCALAR if wanted is None else shape_of(wanted)
    dims = (
        (*batch.shape.dims, *event) if batch.shape.open else (*many.dims, *batch.shape.dims, *event)
    )
    shape, classes = Shape(dims, many.open or batch.shape.open), call.layer.attributes.get(_CLASSES)
    if type(classes) is Number:
        return result(call, (batch,), shape, chosen(call, "int64"), bounded(0, classes.high - 1))
    return result(call, (batch,), shape, batch.dtype, differentiable=call.name.endswith("rsample"))


def _likelihood(call: Call) -> Value:
    parts, value = _parts(call.layer), call.tensor("value")
    if parts is None or value is None:
        return Unknown()
    batch, event = parts
    shape = broadcast(
        call, Shape((*batch.shape.dims, *event), batch.shape.open), value.shape, "value"
    )
    shape = with_trailing(value.updated(shape=shape), len(event), ())
    is_index = call.layer is not None and _CLASSES in call.layer.attributes
    is_alike = value.dtype and batch.dtype and value.dtype.name == batch.dtype.name
    made = _with_own_graph(call, (batch,) if is_index else (batch, value), shape)
    return made if is_index or is_alike else made.updated(dtype=None)


def _entropy(call: Call) -> Value:
    """Entropy may use only some parameters, so whether it requires grad can be unknown."""
    parts = _parts(call.layer)
    if parts is None:
        return Unknown()
    made = _with_own_graph(call, parts[:1], parts[0].shape)
    return made if "Categorical" in call.name else _of_some_parameters(made)


def _of_some_parameters(tensor: Tensor) -> Tensor:
    grad = tensor.grad
    return tensor.updated(grad=grad._replace(requires=None, leaf=None)) if grad.requires else tensor


def _moment(call: Call) -> Value:
    parts = _parts(call.layer)
    if parts is None or (call.layer and _CLASSES in call.layer.attributes):
        return Unknown()
    batch, event = parts
    owner, _, word = call.name.rpartition(".")
    known = call.attribute({"mean": "loc", "stddev": "scale"}.get(word, "?"))
    if owner == f"{_PACKAGE}Normal" and type(known) is Tensor:
        return known
    shape = Shape((*batch.shape.dims, *event), batch.shape.open)
    return _of_some_parameters(result(call, (batch,), shape, batch.dtype))


def _batch_shape(call: Call) -> Value:
    parts = _parts(call.layer)
    return (
        Sequence.of(parts[0].shape.dims, "size")
        if parts and parts[0].rank is not None
        else Unknown()
    )


@operation(f"{_PACKAGE}kl_divergence", signature="p, q")
def divergence(call: Call) -> Value:
    first, second = _parts(call.value("p")), _parts(call.value("q"))
    if first is None or second is None:
        return Unknown()
    shape = broadcast(call, first[0].shape, second[0].shape, "p", "q")
    return _with_own_graph(call, (first[0], second[0]), shape)


def _with_own_graph(call: Call, inputs: tuple[Tensor, ...], shape: Shape) -> Tensor:
    """Builds a result that saves a copy for backward, so later writes to an input are safe."""
    made = result(call, inputs, Shape(*shape), inputs[0].dtype)
    call.save(made.derive())
    return made


@operation(
    f"{_PACKAGE}MixtureSameFamily.__init__",
    signature="mixture_distribution, component_distribution",
)
def build_mixture(call: Call) -> Value:
    sides = [call.value(f"{name}_distribution") for name in ("mixture", "component")]
    for name, side in zip(("mixture", "component"), sides, strict=True):
        call.set_attribute(f"{name}_distribution", side or Unknown())
    weights, parts = map(_parts, sides)
    classes = getattr(sides[0], "attributes", {}).get(_CLASSES)
    if weights and parts and parts[0].rank and type(classes) is Number:
        batch, message = parts[0], "there are {} weights for {} components"
        names = ("mixture_distribution", "component_distribution")
        require(call, INVALID, classes, batch.size(-1), *names, message=message)
        whole = result(call, (batch, weights[0]), with_trailing(batch, 1, ()), None)
        call.set_attribute(_BATCH, whole)
        call.set_attribute(_EVENT, Sequence.of(parts[1], "size"))
    return NONE


@operation(f"{_PACKAGE}TransformedDistribution.__init__", signature="base_distribution, transforms")
def build_transformed(call: Call) -> Value:
    """Keeps the base's shapes only if all transforms are torch's own elementwise ones."""
    base, given = call.value("base_distribution"), call.value("transforms")
    call.set_attribute("base_dist", base or Unknown())
    call.set_attribute("transforms", Unknown())
    steps = items_of(given) or (given or Unknown(),)
    notes = [step.origins[-1].note if step.origins else "" for step in steps]
    parts = _parts(base)
    if parts and all(note.removeprefix(_PACKAGE) in _ELEMENTWISE for note in notes):
        call.set_attribute(_BATCH, parts[0].derive())
        call.set_attribute(_EVENT, Sequence.of(parts[1], "size"))
    return NONE


def _expanded(call: Call) -> Value:
    parts, shape = _parts(call.layer), shape_of(call.value("batch_shape"))
    if parts is None or call.layer is None or call.layer.cls or "_instance" in call.operands:
        return Unknown()
    require_fit(call, parts[0].shape, shape, "batch_shape")
    copy = call.instance(call.layer.kinds[0])
    kept = (_EVENT, _CLASSES)
    copy.attributes = {k: v if k in kept else Unknown() for k, v in call.layer.attributes.items()}
    copy.attributes[_BATCH] = parts[0].derive(shape=shape, contiguous=None)
    return copy


@operation(f"{_PACKAGE}utils.broadcast_all", signature="*values")
def broadcast_all(call: Call) -> Value:
    items, shape = items_of(call.value("values")) or (), SCALAR
    tensors = [item for item in items if type(item) is Tensor]
    if not tensors or any(type(item) not in (Tensor, Number) for item in items):
        return Unknown()
    for tensor in tensors:
        shape = broadcast(call, shape, tensor.shape, "values", "values")
    made = (
        result(call, (i,), Shape(*shape), i.dtype) if type(i) is Tensor else None for i in items
    )
    blank = Tensor(Shape(*shape), device=tensors[0].device, grad=NO_GRAD)
    return Sequence.of(
        one.updated(grad=one.grad._replace(leaf=None)) if one else blank.derive() for one in made
    )


def _on_all(method: str) -> list[str]:
    return [f"{_PACKAGE}{name}.{method}" for name in (*_FAMILIES, *_WRAPPERS)]


for _name, _family in _FAMILIES.items():
    _signature = f"{_family.parameters}, validate_args"
    operation(f"{_PACKAGE}{_name}.__init__", signature=_signature)(partial(_build, _family))
operation(*_on_all("sample"), *_on_all("rsample"), signature="sample_shape")(_draw)
operation(*_on_all("log_prob"), *_on_all("cdf"), *_on_all("icdf"), signature="value")(_likelihood)
operation(*_on_all("expand"), signature="batch_shape, _instance")(_expanded)
operation(*_on_all("entropy"))(_entropy)
operation(*_on_all("mean"), *_on_all("stddev"), *_on_all("variance"), attribute=True)(_moment)
operation(*_on_all("batch_shape"), attribute=True)(_batch_shape)
