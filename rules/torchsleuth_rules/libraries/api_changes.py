"""What libraries have deprecated and removed."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from torchsleuth.source.versions import Version, parse_version

_DISTRIBUTIONS = {"functorch": "torch", "pytorch_lightning": "pytorch-lightning"}


@dataclass(frozen=True)
class Change:
    """A deprecation or removal of `name`, or of its argument `keyword`.

    `instead` is a drop-in replacement if `exact`, and otherwise only a pointer. `since` is the
    first release in which the replacement works, and `caveat` is what it assumes. `moved_to` is the
    class that takes the keyword now. `decided_by` is the library whose version counts, if the
    change is in a base class from another library.
    """

    name: str
    instead: str = ""
    deprecated: str = ""
    removed: str = ""
    exact: bool = False
    keyword: str = ""
    since: str = ""
    caveat: str = ""
    moved_to: str = ""
    decided_by: str = ""

    @property
    def library(self) -> str:
        package = self.name.partition(".")[0]
        return self.decided_by or _DISTRIBUTIONS.get(package, package)

    @property
    def subject(self) -> str:
        if self.keyword:
            return f"the `{self.keyword}` argument of `{self.name.rpartition('.')[2]}`"
        return f"`{self.name}`"

    @property
    def suggestion(self) -> str:
        home = f" of `{self.moved_to.rpartition('.')[2]}`" if self.moved_to else ""
        return f"; use `{self.instead}`{home}" if self.instead else ""

    def is_gone_in(self, version: Version | None) -> bool:
        return bool(self.removed and version and version >= parse_version(self.removed))


def renamed(
    package: str, pairs: str, deprecated: str = "", removed: str = "", since: str = ""
) -> list[Change]:
    """Builds changes from `old=new` pairs. `old~new` marks one that is not a drop-in."""
    split = (re.split("([=~])", pair) for pair in pairs.split())
    return [
        Change(f"{package}.{old}", new, deprecated, removed, exact=sign == "=", since=since)
        for old, sign, new in split
    ]


def keywords(names: Iterable[str], pairs: str, removed: str) -> list[Change]:
    """Builds keyword changes from pairs as in `renamed`. `old=` means: drop the argument."""
    split = [re.split("([=~])", pair) for pair in pairs.split()]
    return [
        Change(name, new, removed=removed, exact=sign == "=", keyword=old, since=removed)
        for name in names
        for old, sign, new in split
    ]


_SCHEDULERS = [
    f"torch.optim.lr_scheduler.{name}"
    for name in (
        *("StepLR", "MultiStepLR", "ExponentialLR", "LambdaLR", "CyclicLR", "OneCycleLR"),
        *("CosineAnnealingLR", "CosineAnnealingWarmRestarts", "ReduceLROnPlateau", "LinearLR"),
    )
]
_TRANSFORMS = ("vmap", "grad", "vjp", "jvp", "jacrev", "jacfwd", "hessian", "functionalize")

CHANGES = (
    *renamed(
        "torch",
        "gesv~torch.linalg.solve potrf~torch.linalg.cholesky potrs~torch.cholesky_solve "
        "trtrs~torch.linalg.solve_triangular btrifact~torch.linalg.lu_factor",
        "1.1",
        "1.2",
    ),
    *renamed("torch", "gels~torch.linalg.lstsq", "1.2", "1.3"),
    *renamed(
        "torch", "rfft~torch.fft.rfft irfft~torch.fft.irfft ifft~torch.fft.ifft", "1.7", "1.8"
    ),
    *renamed("torch", "solve~torch.linalg.solve", "1.9", "1.12"),
    *renamed(
        "torch",
        "eig~torch.linalg.eig lstsq~torch.linalg.lstsq matrix_rank~torch.linalg.matrix_rank",
        "1.9",
        "1.13",
    ),
    *renamed("torch", "symeig~torch.linalg.eigh", "1.9", "2.0"),
    *renamed("torch.autograd.gradcheck", "zero_gradients~Tensor.grad.zero_", removed="1.9"),
    *renamed("torch._six", "container_abcs~collections.abc int_classes=int", removed="1.9"),
    *renamed("torch._six", "inf=math.inf nan=math.nan string_classes~str", removed="2.0"),
    *renamed("torch", "_six~", removed="2.0"),
    *renamed("torch", "range~torch.arange", "0.4"),
    *renamed("torch", "ger=torch.outer norm~torch.linalg.norm", "1.7", since="1.7"),
    *renamed(
        "torch",
        "qr~torch.linalg.qr cholesky~torch.linalg.cholesky svd~torch.linalg.svd "
        "chain_matmul~torch.linalg.multi_dot",
        "1.9",
    ),
    *renamed("torch", "triangular_solve~torch.linalg.solve_triangular", "1.11"),
    *renamed("torch", "lu~torch.linalg.lu_factor lu_solve~torch.linalg.lu_solve", "1.13"),
    *renamed("torch.testing", "assert_allclose~torch.testing.assert_close", "1.12"),
    *renamed(
        "torch.nn",
        "UpsamplingNearest2d~torch.nn.Upsample UpsamplingBilinear2d~torch.nn.Upsample "
        "NLLLoss2d=torch.nn.NLLLoss utils.clip_grad_norm=torch.nn.utils.clip_grad_norm_ "
        "functional.upsample=torch.nn.functional.interpolate",
        "0.4",
    ),
    *renamed("torch.nn.utils", "weight_norm~torch.nn.utils.parametrizations.weight_norm", "2.1"),
    *renamed(
        "torch.utils._pytree",
        "_register_pytree_node~torch.utils._pytree.register_pytree_node",
        "2.2",
    ),
    *renamed("torch.backends.cuda", "sdp_kernel~torch.nn.attention.sdpa_kernel", "2.3"),
    *renamed(
        "functorch",
        " ".join(f"{name}=torch.func.{name}" for name in _TRANSFORMS),
        "2.0",
        since="2.0",
    ),
    *keywords(_SCHEDULERS, "verbose=", "2.7"),
    *renamed(
        "numpy",
        "float=float int=int object=object str=str complex=complex unicode=str",
        "1.20",
        "1.24",
    ),
    *renamed("numpy", "asscalar~ndarray.item", "1.16", "1.23"),
    *renamed(
        "numpy",
        "Inf=numpy.inf infty=numpy.inf NaN=numpy.nan float_=numpy.float64 string_=numpy.bytes_ "
        "product=numpy.prod cumproduct=numpy.cumprod alltrue=numpy.all sometrue=numpy.any "
        "round_=numpy.round mat=numpy.asmatrix asfarray~numpy.asarray NINF~-numpy.inf",
        removed="2.0",
    ),
    *renamed("numpy", "in1d~numpy.isin trapz=numpy.trapezoid", "2.0", "2.4", since="2.0"),
    *renamed("torchvision.models.utils", "load_state_dict_from_url~torch.hub", removed="0.11"),
    *renamed(
        "torchvision.transforms",
        "functional_tensor~torchvision.transforms.functional",
        "0.15",
        "0.17",
    ),
)
