from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.blame.breach import Breach
from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.findings.phrases import counted
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Number
from torchsleuth_rules.indexing import lookups, pretrained
from torchsleuth_rules.indexing.lookups import EMBEDDINGS, LOOKUPS
from torchsleuth_rules.support import numbering, observed
from torchsleuth_rules.support.blame import amended, suspected_operations
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.limits import given_size, layer_name, limit_at
from torchsleuth_rules.support.literals import set_literal, written_at
from torchsleuth_rules.support.names import PRETRAINED
from torchsleuth_rules.support.ranges import RangeRule, as_run, breach_of, value_text
from torchsleuth_rules.support.suspicions import FAIR, RIVAL, SURE, at_source, suspected
from torchsleuth_rules.support.wording import callee, code

_TRUNCATE = ("Tokenize with `truncation=True` and a `max_length` that the model allows.",)

_PROGRAM = """
import torch
from torch import nn

WORDS = 20
table = nn.Embedding({rows}, 8)
vectors = table({ids})
"""


class EmbeddingIndexRange(RangeRule):
    """An id is outside the embedding table.

    `Embedding(n, d)` accepts ids from 0 to `n - 1`. Tokens added after the table was sized, ids
    that count from 1, negative padding and sequences longer than a position table all break
    this.
    """

    name = "embedding-index-range"
    advice = (
        "Compare the smallest and largest id with `num_embeddings`.",
        "After adding tokens to a tokenizer, call `model.resize_token_embeddings(len(tokenizer))`.",
        "For a position table, truncate the input to the model's maximum length.",
    )
    signatures = (
        Signature(
            r"Tried to access index (?P<index>-?\d+) out of table with (?P<last>\d+) rows",
            frame=r"embedding|sparse\.py",
            priority=2,
            operations=LOOKUPS,
        ),
        Signature(
            "index out of range (?:in self|at )",
            frame=r"embedding|sparse\.py",
            priority=1,
            operations=LOOKUPS,
        ),
        Signature("index out of range in self", priority=-1, operations=LOOKUPS),
        Signature(
            r"Index \d+ is out of bounds: (?P<index>-?\d+), range 0 to (?P<size>\d+)",
            operations=LOOKUPS,
        ),
        Signature(
            r"Index \d+ of input takes value (?P<index>-?\d+) which is not in the valid "
            r"range(?: \[0, (?P<size>\d+))?",
            operations=LOOKUPS,
        ),
        Signature("src_?Index < src_?SelectDimSize", kernel=True, operations=LOOKUPS),
        Signature(
            "ind >= ?0 && ind < ind_?dim_?size|vectorized gather kernel index out of bounds",
            kernel=True,
            operations=LOOKUPS,
        ),
        Signature(
            r"EmbeddingBag.{0,300}(?:input\[emb\]|input_idx) ",
            kernel=True,
            operations=("embedding_bag",),
        ),
    )
    explains = ("broadcast-mismatch",)
    examples = (
        Example(
            bad=_PROGRAM.format(rows="WORDS", ids="torch.arange(1, WORDS + 1)"),
            fixed=_PROGRAM.format(rows="WORDS + 1", ids="torch.arange(1, WORDS + 1)"),
            raises="index out of range in self",
            near_misses=(
                _PROGRAM.format(rows="WORDS", ids="torch.randint(1, WORDS, (64,))"),
                _PROGRAM.format(rows="WORDS", ids="torch.arange(50).clamp(max=WORDS - 1)"),
            ),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for operation in facts.operations(*EMBEDDINGS, PRETRAINED):
            if breach := self.breach_in(operation, facts):
                yield self.stated(breach, _headline(breach))

    def breach_in(self, operation: Operation, facts: Facts) -> Breach | None:
        if operation.name not in (*EMBEDDINGS, PRETRAINED):
            return None
        rejected = lookups.rejected_ids(operation)
        return rejected[0] if rejected else pretrained.breach_in(operation, facts)

    def breach(self, failure: Failure) -> Breach:
        operations, facts = _lookups(failure), failure.facts
        if pretrained.is_of_positions(failure):
            return pretrained.too_long(operations)
        found = [breach for operation in operations for breach in lookups.rejected_ids(operation)]
        breach = as_run(
            failure, found, _from_bounds(operations[0]) if operations else Breach("input")
        )
        of_models = (
            pretrained.breach_in(o, facts) for o in operations if facts and not breach.mark
        )
        return next(filter(None, of_models), breach)

    def diagnose(self, failure: Failure) -> Finding | None:
        seen, operations = failure.observation, _lookups(failure)
        is_of_ids = failure.late or "index" in failure.incident.message.lower()
        if not (is_of_ids or pretrained.is_of_positions(failure)):
            return None  # A size mismatch that has nothing to do with positions.
        breach = self.breach(failure)
        is_shown = breach.mark or breach.operand in pretrained.FAULTS
        if not is_shown and lookups.likeliest(failure) == lookups.INDEX_SELECT:
            return None
        table = observed.layer_name(seen.layer) if seen and seen.layer else ""
        finding = self.stated(breach, _headline(breach, table), failure)
        if breach.operand == pretrained.POSITIONS:
            finding = replace(finding, certainty="likely", advice=_TRUNCATE)
        is_exact = not failure.late and finding.location == failure.site
        rivals = _rivals(*operations) if operations and not (is_shown or is_exact) else ()
        evidence = [*observed.range_evidence(seen, "ids"), *observed.batch_evidence(seen)]
        return amended(finding, related=rivals, evidence=evidence)

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        breach = site.violation.breach
        if breach is None or breach.operand in pretrained.FAULTS:
            yield from pretrained.suspicions(breach) if breach and site.is_crash else ()
            return
        lookup = breach.operation
        padding = lookup.number("padding_idx") if lookup else None
        if breach.is_negative:
            yield from at_source(site, breach, "id", SURE, _repadded(breach, padding))
            return
        # An unused row is harmless, unlike an unused class, so prefer enlarging the table.
        is_from_one = breach.mark and numbering.first_number(breach) == 1
        if is_from_one and not (padding and padding.same(0)):
            yield from numbering.renumbered(site, breach, 1, "ids", 1)
        else:
            yield from at_source(site, breach, "id", RIVAL)
        if limit := limit_at(site, breach, lookups.rows_name(lookup) if lookup else ""):
            # One id far past the end does not show how many rows are needed.
            is_enough = breach.mark or (breach.excess == 1 and not limit.is_counted)
            fix = make_fix(
                f"Give {limit.layer} {counted(breach.excess or 0, 'more row')}",
                limit.raised(breach) if is_enough else (),
                assumption="the ids are right; checkpoints with fewer rows will no longer fit",
            )
            note = f"{limit.layer} gets {breach.size or code(limit.argument)} rows"
            # Ids that are computed, or far past the end, are as likely to be wrong as the table.
            entry = site.cut.entry
            is_open = (breach.excess or 0) > 1 or (entry and entry.role == "decides")
            strength = SURE if breach.mark or limit.is_of_distinct else 1 if is_open else FAIR
            yield from suspected(note, strength, fix, limit.source)


def _lookups(failure: Failure) -> list[Operation]:
    """The lookups that may have failed, likeliest first."""
    operations = suspected_operations(failure, *EMBEDDINGS, PRETRAINED)
    return lookups.by_doubt(operations, None if failure.late else failure.site)


def _from_bounds(lookup: Operation) -> Breach:
    """Infers the bad id of a failed lookup, if the bounds of its ids leave only one."""
    name, rows = lookups.id_name(lookup), lookups.table_rows(lookup)
    breach, ids = breach_of(lookup, name, None, rows, None), lookup.tensor(name)
    if ids and rows and ids.values.low < 0 <= ids.values.high < rows.low:
        return replace(breach, mark=Number.unknown(high=-1))
    if ids and rows and ids.values.low >= 0 and rows.same(ids.values.high):
        return replace(breach, mark=rows, value=rows.constant)
    return breach


def _headline(breach: Breach, measured_table: str = "") -> str:
    if breach.operand in pretrained.FAULTS:
        return pretrained.headline(breach)
    index, layer = value_text(breach), breach.operation.layer if breach.operation else None
    subject = f"id {index}" if index else "a negative id" if breach.is_negative else "an id"
    table = layer_name(layer.span) if layer else measured_table or "the embedding table"
    if breach.size is None:
        given = breach.operation and given_size(breach.operation, "num_embeddings", "vocab_size")
        size = f", which has {code(given.span)} rows" if given else ""
        return f"{subject} is outside {table}{size}"
    size = counted(breach.size, "row")
    return f"{subject} is outside {table}, which has {size} (valid: 0 to {breach.size - 1})"


def _rivals(first: Operation, *others: Operation) -> Iterator[Related]:
    """Yields the other tables that the log does not rule out."""
    for other in others:
        if other.layer is not first.layer and not lookups.is_in_range(other):
            yield Related(other.location, f"the id may instead be outside {callee(other.span)}")


def _repadded(breach: Breach, padding: Number | None) -> Fix | None:
    written = written_at(breach.mark)
    if not (written and padding and padding.integer is not None):
        return None
    return make_fix(
        f"Pad with {padding}, the table's `padding_idx`",
        set_literal(written.span, padding.integer),
        assumption=f"no other code looks for {breach.mark} to find the padding",
    )
