from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Related
from torchsleuth.rehearsal.gauges.flow import Flow, Leak
from torchsleuth.rehearsal.readings import Readings
from torchsleuth.source.facts import Facts
from torchsleuth_rules.learning.flow_programs import NEXT_TOKEN
from torchsleuth_rules.learning.leaks import added_masks, boolean_mask, culprit
from torchsleuth_rules.support.acts import place_of
from torchsleuth_rules.support.blame import apart_from
from torchsleuth_rules.support.wording import callee, code, number_text

_ONES = "torch.triu(torch.ones(6, 6), diagonal=1)"
_NEXT = "text[:, 1:]"


class FutureLeak(Rule):
    """A model that predicts what comes next can see it.

    Its loss falls fast, since it copies the answer, and it fails once it has to generate or
    forecast. An attention mask may be missing, inverted or off by one, or hold float ones, which
    torch adds to the scores. `True` hides a place from `nn.MultiheadAttention` and the transformer
    layers, but shows it to `scaled_dot_product_attention`. A bidirectional recurrent layer, a
    convolution that is padded on both sides and a normalisation over time leak too. So do
    pooling over blocks of places, and a causal model's targets that were never shifted.

    A rehearsal first compares the target with the input, and goes on only if it is the same
    sequence some places later. So encoders, taggers and masked language models are left alone.
    It then runs one step's operations again with the later places changed, and finds the one that
    carries the change back. Batch norm's statistics and a mixture's routing are held fixed.
    """

    name = "future-leak"
    examples = (
        Example(
            bad=NEXT_TOKEN.format(mask=_ONES, target=_NEXT),
            fixed=NEXT_TOKEN.format(mask=f"{_ONES}.bool()", target=_NEXT),
            symptom="moved > 1e-5",
            near_misses=(
                NEXT_TOKEN.format(mask=f"{_ONES} * -1e9", target=_NEXT),
                NEXT_TOKEN.format(mask="None", target="text[:, :-1] % 2"),
            ),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for use, mask, triangle in added_masks(facts):
            yield self.finding(
                f"{code(mask)} holds float ones and zeros, which {callee(use.span)} adds to its "
                "scores, so no place is hidden",
                triangle.location,
                label="is added, and hides nothing",
                related=apart_from(triangle.location, [Related(use.location, "used here")]),
                fixes=[boolean_mask(triangle.span, "scaled_dot_product" in use.name)],
            )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        leak = next((flow.leak for flow in measured.readings.each(Flow) if flow.leak), None)
        if leak is None:
            return
        facts = measured.facts()
        if not leak.shift:
            yield self._unshifted(leak, facts)
            return
        found = culprit(leak, facts)
        effect = (
            f"changing the input from place {leak.cut} of {leak.places} on moved earlier "
            f"predictions by {number_text(leak.distance)}"
        )
        later = "one place" if leak.shift == 1 else f"{leak.shift} places"
        notes = [
            (place_of(facts, leak.act), "later places reach earlier ones here"),
            (place_of(facts, leak.loss), f"the target is the input, {later} later"),
        ]
        yield self.finding(
            f"{found.cause}, so the model sees what it is to predict: {effect}",
            found.place,
            label="lets the future through",
            related=apart_from(found.place, [Related(at, note) for at, note in notes if at]),
            evidence=[
                Evidence("rehearsal", f"the target equals the input {later} later"),
                Evidence("rehearsal", effect),
            ],
            fixes=found.fixes,
            advice=found.advice,
        )

    def _unshifted(self, leak: Leak, facts: Facts) -> Finding:
        place, loss = place_of(facts, leak.act), place_of(facts, leak.loss)
        effect = (
            f"changing token {leak.cut} of {leak.places} moved no earlier prediction, but its own "
            f"by {number_text(leak.distance)}"
        )
        return self.finding(
            "each target is the token that the causal model has just been given, not the next one, "
            f"so it learns to copy: {effect}",
            place,
            label="the targets are not shifted",
            related=apart_from(place, [Related(loss, "they are compared here")] if loss else []),
            evidence=[Evidence("rehearsal", "the target equals the input, place for place")],
            advice=["Hold the prediction at each place against the token one place later."],
        )

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        return any(flow.checked_future for flow in after.each(Flow))
