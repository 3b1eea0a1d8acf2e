"""Finds the line to change, and the fix, for an operation that leaks future positions."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from torchsleuth.findings import Fix, Location
from torchsleuth.rehearsal.gauges.flow import Act, Leak, Mask
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span
from torchsleuth_rules.support import acts
from torchsleuth_rules.support.arguments import argument, rename_method, set_argument
from torchsleuth_rules.support.calls import calls_in, given_to, is_function_call
from torchsleuth_rules.support.dataflow import argument_for, binder, follow, last_name, parameters
from torchsleuth_rules.support.edits import append_call, make_fix, replace, wrap
from torchsleuth_rules.support.lineage import path_back
from torchsleuth_rules.support.names import functional, short_name
from torchsleuth_rules.support.places import child, function_of, parent, statement_of
from torchsleuth_rules.support.wording import callee, code

_FUSED = "scaled_dot_product_attention"
_TRIANGLES = ("triu", "tril", "triu_", "tril_")
_MASK_OF = {
    "torch.nn.MultiheadAttention.forward": "attn_mask",
    "torch.nn.TransformerEncoderLayer.forward": "src_mask",
    "torch.nn.TransformerEncoder.forward": "mask",
    "torch.nn.TransformerDecoderLayer.forward": "tgt_mask",
    "torch.nn.TransformerDecoder.forward": "tgt_mask",
    "torch.nn.Transformer.forward": "tgt_mask",
    functional(_FUSED)[0]: "attn_mask",
}
_KEEPING_ONES = {"ones", "to", "cuda", "float", "unsqueeze", "view", "expand", "clone"}
_FAULTS = {
    "added": "holds floats that are added to the scores, and hides nothing",
    "added-above": "holds floats that are added to the scores, and hides nothing",
    "inverted": "hides the earlier places instead of the later ones",
    "partial": "leaves some later places open",
    "open": "does not hide the later places",
    "weak": "gives the later places a score that still gets attention",
    "late": "is applied after the softmax has counted the later places",
}
_CAUSAL = "each place may see itself and those before it"
_ADVICE = {
    "conv": "Pad only on the left, by `(kernel_size - 1) * dilation`.",
    "norm": "Normalise each place by itself, as `nn.LayerNorm` over the features does.",
}


class Culprit(NamedTuple):
    cause: str
    place: Location | None
    fixes: tuple[Fix | None, ...] = ()
    advice: tuple[str, ...] = ()


def added_masks(facts: Facts) -> Iterator[tuple[Operation, Span, Operation]]:
    """Yields (attention, mask, `triu` or `tril` call) for each mask made of float ones."""
    for name, operand in _MASK_OF.items():
        for use in facts.operations(name):
            mask = use.tensor(operand)
            if not (mask and mask.dtype and "float" in mask.dtype.name) or use.operand("is_causal"):
                continue
            path = path_back(use, operand)
            triangles = [step for step in path if short_name(step) in _TRIANGLES]
            others = {short_name(step) for step in path if step not in triangles}
            if triangles and "ones" in others and others <= _KEEPING_ONES:
                yield use, use.operands[operand].span, triangles[0]


def boolean_mask(triangle: Span, is_fused: bool) -> Fix | None:
    """Makes a triangular mask boolean.

    `True` means "visible" to `scaled_dot_product_attention`, but "hidden" to the attention layers.
    """
    is_right = last_name(triangle.node).startswith("tril") == is_fused
    edits = append_call(triangle, "bool()") if is_right else wrap(triangle, "{} == 0")
    return make_fix("Make the mask boolean", edits, assumption=_CAUSAL)


def culprit(leak: Leak, facts: Facts) -> Culprit:
    act, layer, mask = leak.act, leak.act.layer, leak.mask
    span, place = acts.expression_of(facts, act), acts.place_of(facts, act)
    built = acts.building_call(facts, layer) if acts.is_in_layer(act) else None
    subject = code(layer.name) if layer and acts.is_in_layer(act) else code(span or act.name)
    if layer and layer.library not in ("", "torch"):
        settings = [follow(given)[-1] for given in given_to(built)]
        config = next((s for s in settings if last_name(s.node).endswith("Config")), built)
        return Culprit(f"{subject} looks at later places", config.location if config else place)
    if mask and mask.effect == "absent":
        return _unmasked(act, span, place, facts)
    if mask and mask.effect in _FAULTS:
        return _badly_masked(mask, facts)
    place = built.location if built else place
    if layer and layer.bidirectional:
        advice = "Remove `bidirectional`, and halve the width of the layer that follows."
        return Culprit(f"{subject} also reads the sequence backwards", place, advice=(advice,))
    hints = tuple(text for word, text in _ADVICE.items() if word in act.name)
    return Culprit(f"{subject} carries later places to earlier ones", place, advice=hints)


def _unmasked(act: Act, span: Span | None, place: Location | None, facts: Facts) -> Culprit:
    if span is None:
        return Culprit("the attention has no mask", place)
    function = function_of(span)
    for fill in calls_in(function, "masked_fill"):
        if isinstance(parent(fill), ast.Expr):
            fix = make_fix("Fill in place", rename_method(fill, "masked_fill_"), assumption=_CAUSAL)
            return Culprit(f"the result of {callee(fill)} is dropped", fill.location, (fix,))
    fixes: tuple[Fix | None, ...] = ()
    if last_name(span.node) == _FUSED:
        edits = set_argument(span, "is_causal", "True", 5)
        fixes = (make_fix("Pass `is_causal=True`", edits, assumption=_CAUSAL),)
    call = _call_without_mask(span, act, facts)
    advice = () if fixes else ("Pass a mask that hides the later places.",)
    return Culprit(f"{callee(call)} attends with no causal mask", call.location, fixes, advice)


def _call_without_mask(attention: Span, act: Act, facts: Facts) -> Span:
    """Returns the caller that omitted the mask argument, or else the attention call itself."""
    call = attention
    for frame in reversed(act.stack[:-1]):
        function, outer = function_of(call), acts.expression_at(facts, frame)
        if function is None or outer is None or not isinstance(outer.node, ast.Call):
            break
        read = {node.id for node in ast.walk(function.node) if isinstance(node, ast.Name)}
        masks = [n for n in parameters(function.node) if n in read and _is_causal_mask(n)]
        if not masks:
            break
        if argument_for(masks[0], function, outer) is None:
            return outer
        call = outer
    return attention


def _is_causal_mask(name: str) -> bool:
    return "mask" in name and "pad" not in name


def _badly_masked(mask: Mask, facts: Facts) -> Culprit:
    use, place = acts.expression_of(facts, mask.use), acts.place_of(facts, mask.use)
    is_fused = mask.use is not None and mask.use.name == _FUSED
    fault = _FAULTS[mask.effect]
    if mask.effect in ("weak", "late"):
        filler = argument(use, "value", 1) if use and "fill" in last_name(use.node) else None
        edits = replace(filler, 'float("-inf")') if mask.effect == "weak" else ()
        fix = make_fix("Fill in minus infinity", edits, assumption=_CAUSAL)
        return Culprit(f"the mask {fault}", place, (fix,))
    made = acts.expression_of(facts, mask.made) if mask.made else _written(mask, use, facts)
    if made is None or mask.effect == "open":
        return Culprit(f"the mask {fault}", place)
    fixes = _mended(made, mask.effect, is_fused) if last_name(made.node) in _TRIANGLES else ()
    return Culprit(f"the mask from {code(made)} {fault}", made.location, fixes)


def _mended(triangle: Span, effect: str, is_fused: bool) -> tuple[Fix | None, ...]:
    if effect.startswith("added"):
        return (boolean_mask(triangle, is_fused),)
    name, position = last_name(triangle.node), int(is_function_call(triangle))
    is_upper = name.startswith("triu") != (effect == "inverted")
    edits = [set_argument(triangle, "diagonal", str(int(is_upper)), position)]
    if effect == "inverted":
        edits.append(rename_method(triangle, ("triu" if is_upper else "tril") + name[4:]))
    title = "Keep what is above the diagonal" if is_upper else "Keep the diagonal and what is below"
    return (make_fix(title, *edits, assumption=_CAUSAL),)


def _written(mask: Mask, use: Span | None, facts: Facts) -> Span | None:
    """Finds the `triu` or `tril` call of a mask that was made before the traced step.

    That is the only such call in the files involved, or else the one bound to the mask's name.
    """
    frames = (*mask.use.stack, *(mask.use.layer.made if mask.use.layer else ())) if mask.use else ()
    files = filter(None, map(facts.syntax, dict.fromkeys(frame.path for frame in frames)))
    wholes = [file.span(file.tree) for file in files]
    triangles = [call for whole in wholes for call in calls_in(whole, *_TRIANGLES)]
    if len(triangles) == 1:
        return triangles[0]
    for whole in wholes:
        for call in calls_in(whole, "register_buffer"):
            given = given_to(call)
            if len(given) > 1 and getattr(given[0].node, "value", None) == mask.attribute:
                value = follow(given[1])[-1]
                return next(iter(calls_in(value, *_TRIANGLES)), value)
    parts = [child(use, node) for node in ast.walk(use.node)] if use else []
    named = [p for p in parts if mask.attribute and last_name(p.node) == mask.attribute]
    statements = [binder(part) or statement_of(part) for part in named or parts]
    return next((call for s in statements for call in calls_in(s, *_TRIANGLES)), None)
