from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Related
from torchsleuth.findings.phrases import counted
from torchsleuth.rehearsal.readings import Readings
from torchsleuth_rules.feeding import hiding
from torchsleuth_rules.feeding.labels import Labels, has_one_label, making_of
from torchsleuth_rules.feeding.programs import LANGUAGE_MODEL
from torchsleuth_rules.feeding.tracing import Sources, place_of

PADDED = (
    LANGUAGE_MODEL
    + """for step in range(8):
    tokens = torch.randint(1, 50, (4, 12))
    labels = tokens.masked_fill({mask}, -100)
    loss = F.cross_entropy(model(tokens)[:, :-1].transpose(1, 2), labels[:, 1:])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
)
_MOST_EMPTY = 0.25


class LabelsAllIgnored(Rule):
    """Many batches have no label that the loss counts, so they teach nothing.

    Truncation has cut off the answer, the marker that opens it is never found, a mask is inverted,
    or `ignore_index` is a real class. Such a batch's loss is NaN or 0. The transformers `Trainer`
    leaves NaN out of the loss that it logs, which therefore looks healthy.

    A rehearsal counts the labels that reach `cross_entropy` or `nll_loss`. It warns if a quarter of
    the batches have none, or if all that are left are one same class or the padding. Masked
    prompts, and one empty term beside others that train, are left alone.
    """

    name = "labels-all-ignored"
    explains = ("nan-loss", "gradient-cut", "parameter-not-updated", "update-rounded-away")
    advice = (
        "Print one sample's tokens beside its labels.",
        "Shorten the prompt rather than the answer, and drop samples that are left with no label.",
    )
    examples = (
        Example(
            bad=PADDED.format(mask="tokens != 0"),
            fixed=PADDED.format(mask="tokens == 0"),
            symptom="(labels == -100).all()",
            near_misses=(PADDED.format(mask="torch.arange(12) < 10"),),
            static=False,
        ),
    )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        labels = max(measured.readings.each(Labels), key=lambda r: r.empty, default=None)
        if labels is None or not (labels.empty or has_one_label(labels)):
            return
        failures = measured.rehearsal.run.failures
        is_fatal = labels.is_first_nan_empty and any(not f.incident.exception for f in failures)
        is_common = labels.empty >= max(3, labels.batches * _MOST_EMPTY)
        sources = Sources.of(measured)
        making = making_of(labels, sources)
        cause = next(hiding.causes(labels, sources, making), None)
        if has_one_label(labels) and not is_common:
            kind = "the padding" if labels.is_sequence else "class"
            seen = f"in {labels.batches} batches, every label that counts is {kind} "
            seen += str(labels.only_label)
        else:
            seen = f"{labels.empty} of {counted(labels.batches, 'batch', 'batches')} had no label"
            seen += " that the mask keeps" if labels.masked else f" but {labels.ignored}"
        loss = sources.statement(labels.stack)
        others = [
            Related(s.location, "this hides labels")
            for s in hiding.masking_statements(labels, sources, making)
        ]
        others += [Related(loss.location, "the loss is worked out here")] if loss else []
        place = place_of(cause.span if cause else loss, labels.stack)
        share = f"{labels.labels} of {labels.places} labels were not {labels.ignored}"
        yield self.finding(
            f"{seen}: {cause.text}" if cause else seen,
            place,
            severity="warning" if is_common or is_fatal or has_one_label(labels) else "hint",
            related=[r for r in others if place and r.location.line != place.line][:3],
            evidence=[Evidence("rehearsal", share)],
            fixes=[cause and cause.fix],
            advice=self.advice,
        )

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        labels = after.first(Labels)
        return labels is not None and labels.labels > 0 and not labels.empty
