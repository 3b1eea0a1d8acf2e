from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Signature
from torchsleuth.source.values import Span
from torchsleuth_rules.support.calls import called, plain_name
from torchsleuth_rules.support.clashes.batches import without_last_batch
from torchsleuth_rules.support.clashes.clash import Clash
from torchsleuth_rules.support.clashes.programs import ON_LOADER, program
from torchsleuth_rules.support.clashes.reading import ClashRule
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.statements import insert_before

_GRADIENTS_OFF = {"no_grad", "inference_mode"}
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

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        batch = site.cut.graph.last_batch
        call = _scoring_call(site) if site.is_crash else None
        if call is not None:
            model = plain_name(called(call))
            fix = make_fix(
                f"Call `{model}.eval()` first",
                insert_before(call, f"{model}.eval()") if model else (),
                assumption="this is evaluation; call `train()` again before training goes on",
            )
            yield Suspicion("the model is still in training mode", fix, call.location)
        elif site.is_crash and batch is not None and batch.size in (1, None):
            note = "its last batch holds one sample"
            yield Suspicion(note, without_last_batch(site), batch.loader)
        elif batch is None and _is_moving_slice(site.node):
            yield Suspicion("the last of these slices can hold one sample")


def _scoring_call(site: Site) -> Span | None:
    """The call of the whole model, if it is made with gradients off."""
    crash, index = site.reach.node, site.cut.flow.index
    is_off = False
    for span in filter(None, map(site.cut.span_at, (*crash.callers[::-1], crash.place))):
        for node in index.ancestors(span):
            items = [item.context_expr for item in getattr(node, "items", ())]
            modes = map(last_name, (*items, *getattr(node, "decorator_list", ())))
            is_off |= not _GRADIENTS_OFF.isdisjoint(modes)
        if (
            is_off
            and isinstance(span.node, ast.Call)
            and not index.definitions(last_name(span.node))
        ):
            return span
    return None


def _is_moving_slice(node: ast.AST) -> bool:
    """Whether the node is a slice such as `rows[start : start + size]`."""
    match node:
        case ast.Subscript(_, ast.Slice(ast.Name(start), ast.BinOp(ast.Name(again), ast.Add()))):
            return start == again
    return False
