"""Operations modelled only by their sizes, each with a contract such as `*nk, *nn -> *nk`.

A letter is a size; `k` is the lesser of `m` and `n` unless an operand defines it. A star stands for
broadcast dimensions. A result marked `!` has no gradient.
"""

from __future__ import annotations

from functools import partial

from torchsleuth.source.calls import Call, operation
from torchsleuth.source.ops.common.literals import array_like
from torchsleuth.source.ops.common.registering import in_torch
from torchsleuth.source.ops.common.results import library_of, result
from torchsleuth.source.ops.common.sizes import (
    INVALID,
    broadcast,
    require,
    require_rank,
    with_trailing,
)
from torchsleuth.source.values import (
    SCALAR,
    Number,
    Sequence,
    Shape,
    Tensor,
    Unknown,
    Value,
    minimum,
)

_OPERANDS = ("input", "other", "third")
# Options that leave the sizes alone.
_HARMLESS = frozenset({"upper", "unitriangular", "alpha", "beta", "eps", "is_binary", "rcond"})
_SPECIAL = "i0 i0e i1 i1e ndtr ndtri log_ndtr entr erfcx digamma psi log1p exp2 sinc"

# A name that starts with a dot is a function of torch and a method too.
_CONTRACTS = {
    ".cholesky_solve": "*nk, *nn -> *nk",
    ".cholesky_inverse numpy.linalg.inv numpy.linalg.cholesky": "*nn -> *nn",
    ".triangular_solve": "*nk, *nn -> solution=*nk, cloned_coefficient=*nn",
    ".lu torch.linalg.lu_factor": "*mn -> LU=*mn, pivots=!*k",
    "torch.lu_unpack": "*mn, *k -> P=!*mm, L=*mk, U=*kn",
    "torch.linalg.lu": "*mn -> P=!*mm, L=*mk, U=*kn",
    "torch.linalg.cholesky_ex torch.linalg.inv_ex": "*nn -> L=*nn, info=!*",
    "torch.linalg.eig numpy.linalg.eig": "*nn -> eigenvalues=*n, eigenvectors=*nn",
    "numpy.linalg.eigh": "*nn -> eigenvalues=*n, eigenvectors=*nn",
    "torch.linalg.eigvals numpy.linalg.eigvals numpy.linalg.eigvalsh": "*nn -> *n",
    "torch.linalg.matrix_norm": "*mn -> *",
    "torch.linalg.matrix_rank": "*mn -> !*",
    "torch.linalg.diagonal": "*mn -> *k",
    "numpy.linalg.det": "*nn -> *",
    "numpy.linalg.pinv .adjoint": "*mn -> *nm",
    "numpy.linalg.qr": "*mn -> Q=*mk, R=*kn",
    "numpy.linalg.svd": "*mn -> U=*mm, S=*k, Vh=*nn",
    "torch.sparse.mm torch.spmm": "mj, jn -> mn",
    ".addr": "*, m, n -> mn",
    ".addmv": "*, mn, n -> m",
    ".vdot": "n, n -> ",
    ".heaviside .float_power torch.special.xlogy numpy.arctan2 numpy.floor_divide": "*, * -> *",
    "numpy.logaddexp numpy.hypot": "*, * -> *",
    ".signbit .isneginf .isposinf .isreal": "* -> !*",
    ".sgn .i0 .resolve_conj torch.selu torch.celu": "* -> *",
    " ".join(f"torch.special.{name}" for name in _SPECIAL.split()): "* -> *",
    "numpy.rint numpy.around numpy.real numpy.imag": "* -> *",
    "numpy.fft.fftshift numpy.fft.ifftshift": "* -> *",
    "torch.distributions.utils.probs_to_logits torch.distributions.utils.logits_to_probs": "* -> *",
    "torch.distributions.utils.clamp_probs": "* -> *",
}


def _model(terms: list[str], outputs: list[str], call: Call) -> Value:
    names = _OPERANDS[: len(terms)]
    is_numpy = library_of(call) == "numpy"
    given = [array_like(call, call.value(n)) if is_numpy else call.tensor(n) for n in names]
    tensors = [tensor for tensor in given if tensor is not None]
    if len(tensors) < len(names) or call.open or call.operands.keys() - {*names, *_HARMLESS}:
        return Unknown()
    if tensors[0].presumed and not call.name.startswith("torch"):
        return Unknown()
    if call.name.endswith(".adjoint") and tensors[0].rank == 0:  # Deprecated, but allowed.
        return _result(call, tensors, SCALAR, {}, "")
    sizes: dict[str, tuple[Number, str]] = {}
    batch = SCALAR
    for name, term, tensor in zip(names, terms, tensors, strict=True):
        letters, shape = term.lstrip("*"), tensor.shape
        is_short = not shape.open and len(shape.dims) < len(letters)
        if (is_short or term == letters) and not require_rank(
            call, INVALID, name, tensor, len(letters)
        ):
            return Unknown()
        for axis, letter in enumerate(letters, -len(letters)):
            size, owner = sizes.setdefault(letter, (tensor.size(axis), name))
            if not require(call, INVALID, tensor.size(axis), size, name, owner, dim=axis):
                return Unknown()
        if term != letters:
            batch = broadcast(call, batch, with_trailing(tensor, len(letters), ()), "input", name)
    known = {letter: size for letter, (size, _) in sizes.items()}
    if "m" in known and "n" in known:
        known.setdefault("k", minimum(known["m"], known["n"]))
    made = [_result(call, tensors, batch, known, part.rpartition("=")[2]) for part in outputs]
    fields = tuple(part.partition("=")[0] for part in outputs)
    return Sequence.of(made, fields=fields) if len(made) > 1 else made[0]


def _result(
    call: Call, tensors: list[Tensor], batch: Shape, sizes: dict[str, Number], term: str
) -> Tensor:
    lead = batch if "*" in term else SCALAR
    shape = Shape((*lead.dims, *(sizes[letter] for letter in term.lstrip("!*"))), lead.open)
    made = result(call, tuple(tensors), shape, None, differentiable="!" not in term)
    # Some operations return their operand if there is nothing to do, so the result may be a leaf.
    return made.updated(grad=made.grad._replace(leaf=None))


for _words, _contract in _CONTRACTS.items():
    _terms, _outputs = (side.replace(" ", "").split(",") for side in _contract.split("->"))
    for _word in _words.split():
        _names = in_torch(_word[1:]) if _word[0] == "." else (_word,)
        # An extra positional argument is named `option`, so that `_model` sees it and gives up.
        _signature = ", ".join((*_OPERANDS[: len(_terms)], "option"))
        operation(*_names, signature=_signature)(partial(_model, _terms, _outputs))
