from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchsleuth.blame.breach import Breach
from torchsleuth.blame.site import Site, Suspicion
from torchsleuth.engine.rule import Example, Failure, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.findings.phrases import counted
from torchsleuth.source.facts import Conflict, Facts, Operation
from torchsleuth.source.values import Number, Span, as_number, describe_size, less
from torchsleuth_rules.indexing import lookups, tokenizers
from torchsleuth_rules.indexing.lookups import EMBEDDINGS, LOOKUPS
from torchsleuth_rules.support import numbering, observed
from torchsleuth_rules.support.blame import amended, apart_from, report, suspected_operations
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.limits import given_size, layer_name, limit_at
from torchsleuth_rules.support.literals import set_literal, set_number, written_at
from torchsleuth_rules.support.names import PRETRAINED
from torchsleuth_rules.support.ranges import RangeRule, as_run, breach_of, value_text
from torchsleuth_rules.support.suspicions import FAIR, RIVAL, SURE, at_source, suspected
from torchsleuth_rules.support.wording import callee, code

_POSITION_LIMITS = ("max_position_embeddings", "n_positions")
_POSITION_TABLES = ("position_embeddings", "wpe", "embed_positions", "buffered_token_type_ids")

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
            breach = self.breach_in(operation, facts)
            if breach is not None:
                yield self.stated(breach, _headline(breach))
            elif finding := self._of_model(operation, facts):
                yield finding

    def breach_in(self, operation: Operation, facts: Facts) -> Breach | None:
        is_lookup = operation.name in (*EMBEDDINGS, PRETRAINED)
        return next(iter(lookups.rejected_ids(operation)), None) if is_lookup else None

    def breach(self, failure: Failure) -> Breach | None:
        """None for the faults of a pretrained model, whose ids the source cannot know."""
        operations = _lookups(failure)
        if _is_position_table(failure):
            return None
        found = [breach for operation in operations for breach in lookups.rejected_ids(operation)]
        breach = as_run(
            failure, found, _from_bounds(operations[0]) if operations else Breach("input")
        )
        return None if not breach.mark and self._of_models(failure) else breach

    def diagnose(self, failure: Failure) -> Finding | None:
        seen, operations = failure.observation, _lookups(failure)
        if _is_position_table(failure):
            return self._too_long(failure, operations)
        if not (failure.late or "index" in failure.incident.message.lower()):
            return None  # A size mismatch that has nothing to do with positions.
        breach = self.breach(failure)
        if breach is None:
            finding = self._of_models(failure)
        elif not breach.mark and lookups.likeliest(failure) == lookups.INDEX_SELECT:
            return None
        else:
            table = observed.layer_name(seen.layer) if seen and seen.layer else ""
            finding = self.stated(breach, _headline(breach, table), failure)
            is_exact = not failure.late and finding.location == failure.site
            if operations and not (breach.mark or is_exact):
                finding = amended(finding, related=_rivals(*operations))
        evidence = [*observed.range_evidence(seen, "ids"), *observed.batch_evidence(seen)]
        return finding and amended(finding, evidence=evidence)

    def suspect(self, site: Site) -> Iterator[Suspicion]:
        breach = site.violation.breach
        if breach is None:
            return
        lookup = breach.operation
        padding = lookup.number("padding_idx") if lookup else None
        if breach.is_negative:
            yield from at_source(site, breach, "id", SURE, _repadded(breach, padding))
            return
        # Unlike a class, a row that is never used does no harm, so the table is what changes.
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
            # Ids that are worked out, or are far past the end, are as open to doubt as the table.
            entry = site.cut.entry
            is_open = (breach.excess or 0) > 1 or (entry and entry.role == "decides")
            strength = SURE if breach.mark or limit.is_of_distinct else 1 if is_open else FAIR
            yield from suspected(note, strength, fix, limit.source)

    def _of_models(self, failure: Failure) -> Finding | None:
        facts = failure.facts
        found = (self._of_model(operation, facts) for operation in _lookups(failure) if facts)
        return next(filter(None, found), None)

    def _of_model(self, operation: Operation, facts: Facts) -> Finding | None:
        if operation.name != PRETRAINED:
            return None
        added = tokenizers.unresized_addition(operation, facts)
        return self._unresized(operation, added, facts) if added else self._overlong(operation)

    def _unresized(self, forward: Operation, added: Operation, facts: Facts) -> Finding:
        model = forward.layer
        return self.finding(
            f"{callee(added.span)} adds tokens, but the model's embedding table is never resized",
            added.location,
            raised_at=forward.location,
            label="their ids are past the table's end",
            related=apart_from(
                added.location,
                [
                    observed.related_at(
                        model.span.location if model else None, "the table gets its size here"
                    ),
                    Related(forward.location, "the new ids are looked up here"),
                ],
            ),
            fixes=[
                make_fix(
                    "Resize the embeddings to the tokenizer",
                    tokenizers.resizing(forward, added, facts),
                    assumption="the new rows start untrained, and will be trained",
                )
            ],
        )

    def _overlong(self, forward: Operation) -> Finding | None:
        ids, limit = forward.tensor("input_ids"), _positions(forward)
        if not (ids and ids.rank and limit and _has_position_table(forward)):
            return None
        length, (size, place) = ids.size(-1), limit
        if not less(size, length):
            return None
        fix = make_fix(
            f"Give the model {length} positions",
            set_number(size, length.integer, place) if length.integer else (),
            assumption="checkpoints with fewer positions will no longer fit",
        )
        return report(
            self,
            Conflict(self.name, forward, "", found=length, expected=size),
            f"sequences of {length} tokens are too long for the model's {size} positions",
            place.location,
            related=[Related(forward.location, "the positions are looked up here")],
            fixes=[fix],
        )

    def _too_long(self, failure: Failure, operations: list[Operation]) -> Finding:
        limit = next(filter(None, map(_positions, operations)), None)
        size = f"{describe_size(limit[0])} " if limit else ""
        return self.finding(
            f"a sequence is longer than the model's {size.replace('? ', '')}positions",
            limit[1].location if limit else failure.site,
            advice=["Tokenize with `truncation=True` and a `max_length` that the model allows."],
        )


def _lookups(failure: Failure) -> list[Operation]:
    """Those that may have failed, likeliest first."""
    operations = suspected_operations(failure, *EMBEDDINGS, PRETRAINED)
    return lookups.by_doubt(operations, None if failure.late else failure.site)


def _from_bounds(lookup: Operation) -> Breach:
    """Given that it failed, the ids' bounds may leave only one value that did it."""
    name, rows = lookups.id_name(lookup), lookups.table_rows(lookup)
    breach, ids = breach_of(lookup, name, None, rows, None), lookup.tensor(name)
    if ids and rows and ids.values.low < 0 <= ids.values.high < rows.low:
        return replace(breach, mark=Number.unknown(high=-1))
    if ids and rows and ids.values.low >= 0 and rows.same(ids.values.high):
        return replace(breach, mark=rows, value=rows.constant)
    return breach


def _headline(breach: Breach, measured_table: str = "") -> str:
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
    """The other tables that the log does not rule out."""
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


def _positions(forward: Operation) -> tuple[Number, Span] | None:
    """How many a pretrained model has, and where that is set."""
    given = given_size(forward, *_POSITION_LIMITS)
    size = as_number(given.value) if given else None
    return (size, (written_at(size) or given).span) if given and size else None


def _has_position_table(forward: Operation) -> bool:
    """Rotary and relative positions have a limit too, but nothing fails beyond it."""
    name = forward.layer.name if forward.layer else ""
    return name.startswith(("Bert", "DistilBert", "Roberta", "Electra", "GPT2", "OpenAIGPT"))


def _is_position_table(failure: Failure) -> bool:
    """Whether the error came from inside a library's position embeddings."""
    frames = [] if failure.late else [f for f in failure.incident.frames if not f.is_user]
    return any(
        "transformers" in frame.path and any(table in frame.source for table in _POSITION_TABLES)
        for frame in frames
    )
