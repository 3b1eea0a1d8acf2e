from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Signature
from torchsleuth.findings import Fix
from torchsleuth_rules.support.calls import called
from torchsleuth_rules.support.clashes.batches import (
    without_last_batch,
)
from torchsleuth_rules.support.clashes.clash import (
    Clash,
)
from torchsleuth_rules.support.clashes.programs import ON_LOADER, program
from torchsleuth_rules.support.clashes.reading import ClashRule
from torchsleuth_rules.support.clashes.sites import (
    is_failing,
)
from torchsleuth_rules.support.clashes.written import (
    plain_name,
)
from torchsleuth_rules.support.edits import (
    make_fix,
)
from torchsleuth_rules.support.modes import model_call
from torchsleuth_rules.support.statements import insert_before

_MODEL = "model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8))"
_STEPS = (_MODEL, "for x, y in loader:", "    out = model(x)")
_SCORE = ("with torch.no_grad():", "    out = model(torch.randn(1, 6))")
_RAISES = "Expected more than 1 value per channel"


class BatchnormSingleSample(ClashRule):
    """Batch normalisation gets a single value per channel while training.

    It cannot estimate a variance from one value. This happens when the last batch of an epoch
    holds one sample, or when one sample is scored without `model.eval()`.
    """

    name = "batchnorm-single-sample"
    concerns = "size"
    advice = (
        "Pass `drop_last=True` to the training loader, and call `model.eval()` before evaluating.",
        "If batches of one are intended, use `GroupNorm` or `LayerNorm`.",
    )
    signatures = (
        Signature(
            r"Expected more than 1 (?:value per channel|spatial element) when training(?:, "
            r"got input size (?:torch\.Size\()?\[(?P<shape>[\d, ]*)\])?",
            operations=("batch_norm", "instance_norm"),
        ),
    )
    operations = ("batchnorm", "batch_norm", "instancenorm")
    examples = (
        Example(
            bad=program(ON_LOADER, *_STEPS),
            fixed=program(ON_LOADER.replace("=4", "=4, drop_last=True"), *_STEPS),
            raises=_RAISES,
            near_misses=(
                program(ON_LOADER.replace("=4", "=7"), *_STEPS),
                program(ON_LOADER, _MODEL + ".eval()", *_STEPS[1:]),
                program("out = nn.BatchNorm2d(3)(torch.randn(1, 3, 4, 4))"),
            ),
        ),
        Example(
            bad=program(_MODEL, *_SCORE),
            fixed=program(_MODEL, "model.eval()", *_SCORE),
            raises=_RAISES,
        ),
    )

    def describe(self, clash: Clash) -> str | None:
        data = clash.input
        data.dims = clash.dims("shape") or data.dims
        subject = clash.layer.name if clash.layer else "a batch norm layer"
        return f"{subject} gets one value per channel from {data.described} while training"

    def repairs(self, clash: Clash) -> list[Fix | None]:
        operation = clash.operation
        if operation is None or operation.context.grad_enabled is not False:
            return []
        call = model_call(operation)
        model = plain_name(called(call)) if "batch" in clash.name else None
        fix = make_fix(
            f"Call `{model}.eval()` first",
            insert_before(call, f"{model}.eval()") if model else (),
            assumption="this is evaluation; call `train()` again before training goes on",
        )
        return [fix]

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        batch = site.cut.graph.last_batch
        if is_failing(site) and batch is not None and batch.size in (1, None):
            yield Suspicion(
                "its last batch holds one sample", without_last_batch(site), batch.loader
            )
