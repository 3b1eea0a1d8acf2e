from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Fix, Related
from torchsleuth.provenance.arithmetic import whole_number
from torchsleuth.rehearsal.gauges.flow import Flow, Mix
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span, tensors_in
from torchsleuth_rules.learning.flow_programs import SEQUENCES
from torchsleuth_rules.support import acts
from torchsleuth_rules.support.arguments import argument, set_argument
from torchsleuth_rules.support.blame import apart_from
from torchsleuth_rules.support.calls import given_to, is_function_call, method_owner
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.edits import append_call, make_fix, replace
from torchsleuth_rules.support.lineage import path_back
from torchsleuth_rules.support.names import LOADER, LOADER_PASS, short_name
from torchsleuth_rules.support.wording import callee, code, number_text, shape_text

# Maps each sequence layer to the argument that holds its sequence.
_SEQUENCE_LAYERS = {
    f"torch.nn.{kind}.forward": operand
    for operand, kinds in {
        "input": ("RNN", "GRU", "LSTM"),
        "query": ("MultiheadAttention",),
        "src": ("Transformer", "TransformerEncoder", "TransformerEncoderLayer"),
        "tgt": ("TransformerDecoder", "TransformerDecoderLayer"),
    }.items()
    for kind in kinds
}
_REORDERING = {
    *("transpose", "permute", "t", "T", "mT", "movedim", "swapaxes"),
    *("view", "reshape", "einsum", "stack", "getitem"),
}
_FIRST = "the batch is the input's first dimension"
_LAST_STATE = "return head(rnn(x)[0][:, -1])"
_TIME_FIRST = "return head(rnn(x.{})[0][-1])"


class SamplesMixed(Rule):
    """What a model predicts for one sample depends on the others in its batch.

    torch's recurrent and attention layers take (length, batch, features) unless they are given
    `batch_first=True`, and so run across the samples of a (batch, length, features) input. A `view`
    in place of a `transpose`, and a softmax or a mean over the batch's dimension, do as much,
    and so does flattening the predictions and their targets in different orders.
    Nothing raises, and the model learns little, or something that needs the same batch again.

    A rehearsal runs one step's operations again with some samples changed, and finds the first
    that carries the change to the others. Batch norm, statistics that are appended as a feature,
    products of samples with each other, indexing and routing mix on purpose, and are left alone.
    So is a layout in which another dimension could be the batch, unless a `DataLoader`, a random
    draw or a shifted target shows which it is.
    """

    name = "samples-mixed"
    explains = ("future-leak",)
    examples = (
        Example(
            bad=SEQUENCES.format(options="", body=_LAST_STATE),
            fixed=SEQUENCES.format(options=", batch_first=True", body=_LAST_STATE),
            symptom="moved > 1e-5",
            near_misses=(SEQUENCES.format(options="", body=_TIME_FIRST.format("transpose(0, 1)")),),
        ),
        Example(
            bad=SEQUENCES.format(options="", body=_TIME_FIRST.format("view(5, 6, 3)")),
            fixed=SEQUENCES.format(options="", body=_TIME_FIRST.format("permute(1, 0, 2)")),
            symptom="moved > 1e-5",
            static=False,
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for name, operand in _SEQUENCE_LAYERS.items():
            for use in facts.operations(name):
                built = use.layer.span if use.layer else None
                if built and _is_time_first(use) and _is_loaders_batch(use, operand, facts):
                    built = acts.first_block(built)
                    given = use.operands[operand].span
                    yield self.finding(
                        f"{callee(use.span)} takes the batch second, but {code(given)} has it "
                        "first, so the layer runs across the samples instead of along each",
                        built.location,
                        label="lacks `batch_first=True`",
                        related=apart_from(built.location, [Related(use.location, "called here")]),
                        fixes=[_batch_first(built)],
                    )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        mix = next((flow.mix for flow in measured.readings.each(Flow) if flow.mix), None)
        if mix is None:
            return
        facts = measured.facts()
        if mix.kind == "misordered":
            yield self._misordered(mix, facts)
            return
        span, place = acts.expression_of(facts, mix.act), acts.place_of(facts, mix.act)
        built = acts.building_call(facts, mix.act.layer) if acts.is_in_layer(mix.act) else None
        turn = acts.expression_of(facts, mix.turn) if mix.kind == "sequence" else None
        # If the layer has `batch_first=True`, blame the operation that swapped its input's axes.
        is_turned = mix.act.layer is not None and mix.act.layer.batch_first and turn is not None
        is_unbatched = mix.kind == "sequence" and len(mix.act.shapes[0]) < 3
        guilty = turn if is_turned else span if is_unbatched else built or span
        location = guilty.location if guilty else place
        notes = [(place, "the samples meet here"), (built and built.location, "built here")]
        yield self.finding(
            f"{_cause(mix, span)}: {_effect(mix)}",
            location,
            label="mixes the samples",
            related=apart_from(location, [Related(at, note) for at, note in notes if at]),
            evidence=[Evidence("rehearsal", f"in a batch of {mix.samples}, {_effect(mix)}")],
            fixes=_fixes(mix, guilty, is_turned),
        )

    def _misordered(self, mix: Mix, facts: Facts) -> Finding:
        place, other = acts.place_of(facts, mix.act), acts.place_of(facts, mix.turn)
        shapes = (
            f"the targets are flattened from {shape_text(mix.act.shapes[0])}, and the predictions "
            f"from {shape_text(mix.result)}"
        )
        notes = [Related(other, "the predictions are flattened here")] if other else []
        return self.finding(
            f"{shapes}, so predictions are held against other samples' targets",
            place,
            label="flattens in the other order",
            related=apart_from(place, notes),
            evidence=[Evidence("rehearsal", shapes)],
            advice=["Swap the first two dimensions of one of them before flattening."],
        )

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        return any(flow.reached_samples for flow in after.each(Flow))


def _cause(mix: Mix, span: Span | None) -> str:
    act, shape = mix.act, shape_text(mix.act.shapes[0])
    subject = code(span or act.name)
    if act.layer and acts.is_in_layer(act):
        subject = code(act.layer.name)
    if mix.kind == "sequence":
        return f"{subject} takes the batch's {mix.samples} samples for the steps of a sequence"
    if mix.kind == "scrambled":
        return f"{subject} recuts {shape} as {shape_text(mix.result)} without transposing it"
    return f"{subject} works along dimension {mix.axis} of {shape}, which is the batch"


def _effect(mix: Mix) -> str:
    if not mix.distance:
        return "changing one sample changed the outputs in the places of others"
    return f"changing the other samples moved one's output by {number_text(mix.distance)}"


def _fixes(mix: Mix, guilty: Span | None, is_turned: bool) -> list[Fix | None]:
    if guilty is None or is_turned:
        return []
    if mix.kind == "sequence":
        is_batched = len(mix.act.shapes[0]) == 3 and mix.act.layer and not mix.act.layer.batch_first
        return [_batch_first(guilty)] if is_batched else []
    if mix.kind == "scrambled":
        return [_transposed(mix, guilty)]
    position = int(is_function_call(guilty) and not last_name(guilty.node)[:1].isupper())
    dim = argument(guilty, "dim", None if mix.act.name == "normalize" else position)
    if dim is None or whole_number(dim.node, {}) is None or len(mix.act.shapes[0]) < 2:
        return []
    is_kept = mix.act.name == "normalize" or argument(guilty, "keepdim") is not None
    edits = replace(dim, "-1") if mix.kind == "softmax" or is_kept else ()
    return [make_fix("Work along the last dimension", edits, assumption="that one was meant")]


def _transposed(mix: Mix, reshape: Span) -> Fix | None:
    before, tensor = mix.act.shapes[0], method_owner(reshape)
    if tensor is None or is_function_call(reshape) or len(before) < 2:
        return None
    if mix.result == (before[1], before[0], *before[2:]):
        edits = replace(reshape, f"{tensor.text}.transpose(0, 1)")
        edits = edits if isinstance(tensor.node, ast.Name | ast.Call | ast.Attribute) else ()
    elif mix.axis == 1 and mix.result[0] == mix.samples and given_to(reshape):
        edits = append_call(tensor, "transpose(0, 1).contiguous()")
    else:
        return None
    return make_fix("Swap the first two dimensions", edits, assumption="each sample stays whole")


def _batch_first(built: Span) -> Fix | None:
    edits = set_argument(built, "batch_first", "True") if _takes_layout(built) else ()
    return make_fix("Pass `batch_first=True`", edits, assumption=_FIRST)


def _is_time_first(use: Operation) -> bool:
    layer = use.layer
    if layer is None or layer.span is None or layer.cls is not None or "**" in layer.arguments:
        return False
    flag = use.number("batch_first")
    if flag is not None:
        return flag.constant == 0 and not any(origin.is_assumed for origin in flag.origins)
    built = acts.first_block(layer.span)
    return _takes_layout(built) and use.operand("batch_first") is None


def _takes_layout(built: Span) -> bool:
    kind = last_name(built.node)
    return f"torch.nn.{kind}.forward" in _SEQUENCE_LAYERS and kind not in acts.STACKS


def _is_loaders_batch(use: Operation, operand: str, facts: Facts) -> bool:
    """Whether the operand's first dimension is still the batch dimension from a `DataLoader`."""
    given = use.tensor(operand)
    if given is None or given.rank != 3 or given.size(1).same(1) or given.size(0).high < 2:
        return False
    if any(loader.operand("collate_fn") for loader in facts.operations(LOADER)):
        return False
    sizes = [t.size(0) for draw in facts.operations(LOADER_PASS) for t in tensors_in(draw.result)]
    if not any(size.same(given.size(0)) for size in sizes):
        return False
    for step in path_back(use, operand):
        if step.context.within("loading") or short_name(step) in _REORDERING:
            return bool(step.context.within("loading"))
    return False
