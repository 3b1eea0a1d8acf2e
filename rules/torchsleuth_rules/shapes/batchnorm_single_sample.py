from __future__ import annotations

from torchsleuth.engine.rule import Example, Signature
from torchsleuth.findings import Location
from torchsleuth.source.values import Span
from torchsleuth_rules.support.calls import called
from torchsleuth_rules.support.clashes.batches import drop_last
from torchsleuth_rules.support.clashes.clash import Clash
from torchsleuth_rules.support.clashes.history import (
    diverging_call,
    made_at,
    moving_slice,
    path_while,
    shaped_by,
)
from torchsleuth_rules.support.clashes.programs import ON_LOADER, program
from torchsleuth_rules.support.clashes.reading import ClashRule, Reading
from torchsleuth_rules.support.clashes.written import plain_name
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.literals import written_at
from torchsleuth_rules.support.modes import model_call
from torchsleuth_rules.support.statements import insert_before
from torchsleuth_rules.support.steps import BACKWARD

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

    def read(self, clash: Clash) -> Reading | None:
        data = clash.input
        data.dims = clash.dims("shape") or data.dims
        subject = clash.layer.name if clash.layer else "a batch norm layer"
        message = f"{subject} gets one value per channel from {data.described} while training"
        if "spatial" in (clash.variant, *clash.message.split()):
            return Reading(message, clash.location, related=[made_at(shaped_by(data))])
        call = _evaluating_call(clash)
        if call is not None:
            model = plain_name(called(call))
            fix = make_fix(
                f"Call `{model}.eval()` first",
                insert_before(call, f"{model}.eval()") if model else (),
                assumption="this is evaluation; call `train()` again before training goes on",
            )
            return Reading(
                message, call.location, "the model is still in training mode", fixes=[fix]
            )
        loader = clash.loader
        if loader is not None and loader.batch_size != 1:
            message = f"this loader's last batch holds one sample, so {message}"
            return Reading(
                message, loader.location, "keeps its last batch", fixes=[drop_last(clash)]
            )
        source = _single_size(clash)
        path = [step for step in path_while(data) if step.layer is None]
        made = next(filter(moving_slice, path), path[-1] if path else None)
        if source is None and made is None:
            return None
        return Reading(
            message, source or (made.location if made else clash.location), "a batch of one"
        )


def _evaluating_call(clash: Clash) -> Span | None:
    """The call of the whole model, if it is made to score rather than to train."""
    operation = clash.operation
    if operation is None:
        return None
    later = operation.trace.operations[operation.order :]
    is_training = any(other.name == BACKWARD for other in later)
    if operation.context.grad_enabled is not False:
        return None if is_training else diverging_call(clash)
    return model_call(operation)


def _single_size(clash: Clash) -> Location | None:
    """Where a batch size of 1 is written."""
    tensor = clash.operation.tensor("input") if clash.operation else None
    origin = written_at(tensor.size(0)) if tensor and tensor.size(0).constant == 1 else None
    batch = clash.observation.batch if clash.observation else None
    loader = clash.loader.location if clash.loader else batch.loader if batch else None
    return origin.location if origin else loader
