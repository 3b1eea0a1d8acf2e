import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Finding, Fix, Related, Severity
from torchsleuth.source.facts import Facts, Operation, Reference
from torchsleuth.source.values import Deferred, Sequence, Span, Value
from torchsleuth.source.versions import format_version
from torchsleuth_rules.libraries.api_changes import Change
from torchsleuth_rules.libraries.api_fixes import replacement
from torchsleuth_rules.libraries.api_uses import uses
from torchsleuth_rules.libraries.contracts.reporting import ContractRule
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.blame import related_source
from torchsleuth_rules.support.calls import given_to
from torchsleuth_rules.support.lineage import latest_before
from torchsleuth_rules.support.names import LOADER_PASS
from torchsleuth_rules.support.places import child
from torchsleuth_rules.support.scopes import assigned_values, is_builtin, is_rebound
from torchsleuth_rules.support.wording import code

_STFT_OPTIONS = 9
SCHEDULE = """
import torch

optimizer = torch.optim.SGD(torch.nn.Linear(2, 1).parameters(), lr=0.1)
scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=2{more})
"""
LABELS = """
import numpy as np

labels = np.zeros(8, dtype={dtype})
"""
LOSS = """
import torch

loss = torch.nn.functional.mse_loss(torch.ones(4), torch.zeros(4){more})
print({number})
"""
BATCH = """
import torch
from torch.utils.data import DataLoader, TensorDataset

batches = iter(DataLoader(TensorDataset(torch.ones(8, 2)), batch_size=4))
(first,) = {draw}
"""


class RemovedApi(ContractRule):
    """The code uses something that the installed library has removed.

    It was written for an older release of torch, NumPy, Gym or a training framework. Most
    removals have a direct replacement. The check goes by the installed release, and is only a hint
    where that is unknown or the project pins one that still has the name.
    """

    name = "removed-api"
    explains = ("index-out-of-range",)
    advice = (
        "Use the replacement that the library's release notes name, or install the release that "
        "the project pins.",
    )
    signatures = (
        Signature("invalid index of a 0-dim tensor"),
        Signature(
            r"module .?numpy.? has no attribute "
            r".?(?P<name>float|int|bool|object|str|long|complex|unicode|asscalar|product"
            r"|in1d|trapz)\b"
        ),
        Signature(r"(?P<name>np\.\w+) was removed in the NumPy"),
        Signature(
            r"module .?torch.? has no attribute "
            r".?(?P<name>i?rfft|ifft|gesv|gels|potrf|potrs|trtrs|btrifact|_six)\b"
        ),
        Signature(r"This function was deprecated since version [\d.]+ and is now removed"),
        Signature(
            r"No module named .?(?P<name>torch\._?six|torch\.legacy|torchtext\.legacy"
            r"|torchvision\.models\.utils|torchvision\.transforms\.functional_?tensor"
            r"|pytorch_lightning\.metrics)\b"
        ),
        Signature(r"cannot import name .?(?P<name>\w+).? from .?torch\._?six"),
        Signature("cannot import name .?(?P<name>AdamW).? from .?transformers"),
        Signature("DataLoaderIter.? object has no attribute .?(?P<name>next)"),
        Signature(
            r"(?:LR\w{0,20}|Restarts)\._*init_*\(\) got an unexpected keyword argument "
            r".?(?P<name>verbose)"
        ),
        Signature(
            r"init_*\(\) got an unexpected keyword argument "
            r".?(?P<name>gpus|num_?processes|tpu_?cores|auto_?lr_?find"
            r"|auto_?scale_?batch_?size|resume_?from_?checkpoint"
            r"|progress_?bar_?refresh_?rate|checkpoint_?callback|weights_?summary"
            r"|distributed_?backend|evaluation_?strategy)\b"
        ),
        Signature(
            r"(?:unexpected keyword argument|No module named|cannot import name|has no attribute) "
            r".?(?P<unlisted>[\w.]+)",
            priority=-2,
        ),
        Signature(r"Support for (?P<name>\w+) has been removed in v"),
        Signature("stft requires the return_?complex parameter"),
        Signature(
            "only supports boolean masks, but got (?:mask with )?dtype (?:unsigned char|Byte)",
            priority=1,
        ),
        Signature(
            "Legacy autograd function with non-static forward method|Integer division of "
            "tensors using div or / is no longer supported"
        ),
    )
    examples = (
        Example(
            bad=SCHEDULE.format(more=", verbose=True"),
            fixed=SCHEDULE.format(more=""),
            raises="unexpected keyword argument 'verbose'",
            near_misses=(
                "try:\n    from torch._six import inf\n"
                "except ImportError:\n    from math import inf\n",
                "import torch\n\nFIRST = int(torch.__version__[0])\n"
                "if FIRST < 2:\n    from torch._six import inf\n",
            ),
        ),
        Example(
            bad=LABELS.format(dtype="np.int"),
            fixed=LABELS.format(dtype="int"),
            raises="has no attribute 'int'",
            near_misses=(LABELS.format(dtype="np.int if hasattr(np, 'int') else np.int64"),),
        ),
        Example(
            bad=LOSS.format(more="", number="loss.data[0]"),
            fixed=LOSS.format(more="", number="loss.item()"),
            raises="invalid index of a 0-dim tensor",
            near_misses=(LOSS.format(more=', reduction="none"', number="loss.data[0]"),),
        ),
        Example(
            bad=BATCH.format(draw="batches.next()"),
            fixed=BATCH.format(draw="next(batches)"),
            raises="has no attribute 'next'",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        yield from super().check(facts)
        for change, reference, span in uses(facts, lambda change: change.removed):
            version = facts.versions.effective(change.library)
            if version is None or change.is_gone_in(version):
                yield self._removed_name(change, reference, span, facts)
        torch = facts.versions.effective("torch")
        if torch is None or torch >= (1, 0):
            yield from filter(None, map(self._indexed_scalar, facts.operations("operator.getitem")))
        if torch is None or torch >= (1, 13):
            yield from filter(None, map(self._next_method, facts.operations("?.next")))
        if torch is None or torch >= (2, 0):
            yield from filter(None, map(self._real_spectrum, facts.operations("torch.stft")))
        if torch is not None and torch >= (2, 1):
            fills = facts.operations("torch.masked_fill", "Tensor.masked_fill_")
            yield from filter(None, map(self._byte_mask, fills))

    def diagnose(self, failure: Failure) -> Finding | None:
        """Diagnoses an `unlisted` name only if the source confirms it: any typo reads the same."""
        name = failure.details.get("unlisted")
        if name is None or "name" in failure.details:
            return super().diagnose(failure)
        shown = (found for found in failure.suspects if name.rstrip(".") in found.message)
        return self.broken_contract(failure) or next(shown, None)

    def _real_spectrum(self, transform: Operation) -> Finding | None:
        """Reports `stft` of a real signal without `return_complex`.

        The interpreter leaves complex dtypes unknown, so any known dtype is real.
        """
        signal, span = transform.tensor("input"), transform.span
        keywords = {keyword.arg for keyword in getattr(span.node, "keywords", ())}
        is_chosen = keywords & {None, "return_complex"} or len(given_to(span)) > _STFT_OPTIONS
        if signal is None or signal.dtype is None or is_chosen:
            return None
        complex_result = arguments.add_argument(span, "return_complex=True")
        return self.finding(
            "since torch 2.0, `stft` of a real signal needs `return_complex`",
            span.location,
            raised_at=span.location,
            fixes=[
                edits.make_fix(
                    "Keep the last axis of real and imaginary parts",
                    complex_result,
                    edits.wrap(span, "{torch.view_as_real}({})"),
                    assumption="the code after it was written for that axis",
                )
            ],
        )

    def _byte_mask(self, fill: Operation) -> Finding | None:
        mask = fill.tensor("mask")
        if mask is None or mask.dtype is None or mask.dtype.name != "uint8":
            return None
        span = fill.operands["mask"].span
        converted = edits.append_call(span, "bool()") if span in given_to(fill.span) else ()
        return self.finding(
            f"{code(span)} is uint8, and this release of torch takes only boolean masks",
            span.location,
            raised_at=fill.location,
            related=filter(None, [related_source(mask.dtype, "it becomes uint8 here")]),
            fixes=[edits.make_fix("Convert the mask to bool", converted)],
        )

    def _removed_name(
        self, change: Change, reference: Reference, span: Span, facts: Facts
    ) -> Finding:
        installed = facts.versions.installed(change.library)
        pin = facts.versions.pinned(change.library)
        held_back = pin is not None and not change.is_gone_in(pin.version)
        at_start = isinstance(span.node, ast.alias)
        severity: Severity = "error" if at_start else "warning"
        here = f", and {format_version(installed)} is installed" if installed else ""
        return self.finding(
            f"{change.subject} was removed in {change.library} {change.removed}{here}"
            + change.suggestion,
            span.location,
            certainty="proven",
            severity="hint" if held_back or not (installed or pin) else severity,
            raised_at=child(span, reference.call).location
            if change.keyword and reference.call
            else span.location,
            related=[Related(pin.location, f"the project pins {change.library}{pin}")]
            if pin
            else [],
            fixes=[replacement(change, reference, facts)],
        )

    def _indexed_scalar(self, operation: Operation) -> Finding | None:
        tensor, node = operation.tensor("input"), operation.span.node
        if not (tensor and tensor.rank == 0 and isinstance(node, ast.Subscript)):
            return None
        if tensor.library != "torch" or ast.unparse(node.slice) != "0":
            return None
        scalar = node.value
        if isinstance(scalar, ast.Attribute) and scalar.attr == "data":
            scalar = scalar.value
        elif not isinstance(scalar, ast.Call):
            return None  # Without `.data`, this is more likely a mistake about the shape.
        owner = child(operation.span, scalar)
        item = edits.replace(operation.span, edits.operand_text(owner, "{}.item()") + ".item()")
        return self.finding(
            f"{code(owner)} has no dimensions, and since torch 1.0 cannot be indexed; use `item()`",
            operation.location,
            raised_at=operation.location,
            fixes=[
                edits.make_fix(
                    "Read the number with `item()`",
                    item,
                    assumption="it never has a dimension, and the number needs no gradient",
                )
            ],
        )

    def _next_method(self, operation: Operation) -> Finding | None:
        iterator = operation.operand("self")
        if iterator is None or not _iterates_a_loader(iterator.value, operation):
            return None
        return self.finding(
            "a DataLoader's iterator has no `next()` method since torch 1.13",
            operation.location,
            raised_at=operation.location,
            fixes=[_built_in_next(operation.span, iterator.span)],
        )


def _built_in_next(call: Span, iterator: Span) -> Fix | None:
    if given_to(call) or is_rebound("next", call):
        return None
    is_name = isinstance(iterator.node, ast.Name)
    values = [*assigned_values(iterator)] if is_name else [iterator.node]
    makers = {ast.unparse(value.func) if isinstance(value, ast.Call) else "" for value in values}
    is_sure = makers == {"iter"} and is_builtin("iter", call) and is_builtin("next", call)
    return edits.make_fix(
        "Call the built-in `next`",
        edits.replace(call, f"next({edits.operand_text(iterator, 'next({})')})"),
        assumption=None
        if is_sure
        else "it is always an iterator, not an object with its own `next`",
    )


def _iterates_a_loader(value: Value, call: Operation) -> bool:
    return isinstance(value, Sequence | Deferred) and latest_before(call, LOADER_PASS) is not None
