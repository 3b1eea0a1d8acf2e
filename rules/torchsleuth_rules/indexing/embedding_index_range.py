from __future__ import annotations

from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.findings.phrases import counted
from torchsleuth.source.facts import Conflict, Facts, Operation
from torchsleuth.source.values import Number, describe_size, less
from torchsleuth_rules.indexing import lookups, tokenizers
from torchsleuth_rules.indexing.lookups import EMBEDDINGS, LOOKUPS
from torchsleuth_rules.support import observed
from torchsleuth_rules.support.blame import (
    amended,
    apart_from,
    if_unplaced,
    report,
    suspected_operations,
)
from torchsleuth_rules.support.capacity import Capacity, capacity_of, observed_capacity
from torchsleuth_rules.support.edits import make_fix, shift
from torchsleuth_rules.support.lineage import path_back
from torchsleuth_rules.support.literals import set_literal, written_at
from torchsleuth_rules.support.names import PRETRAINED
from torchsleuth_rules.support.strays import (
    Stray,
    data_entry,
    highest_reported,
    reported_size,
    reported_value,
    violation_entry,
)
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


class EmbeddingIndexRange(Rule):
    """An id is outside the embedding table.

    `Embedding(n, d)` accepts ids from 0 to `n - 1`. Tokens added after the table was sized, ids
    that count from 1, negative padding and sequences longer than a position table all break
    this.
    """

    name = "embedding-index-range"
    concerns = "values"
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
            if finding := self._from_source(operation, facts):
                yield finding

    def diagnose(self, failure: Failure) -> Finding | None:
        seen, facts = failure.observation, failure.facts
        operations = suspected_operations(failure, *EMBEDDINGS, PRETRAINED)
        if _is_position_table(failure):
            return self._too_long(failure, operations)
        if not (failure.late or "index" in failure.incident.message.lower()):
            return None  # A size mismatch that has nothing to do with positions.
        index, rows = reported_value(failure, "index"), reported_size(failure)
        agreeing = (
            o for o in operations if all(s.fits(index, rows) for s in lookups.stray_ids(o)[:1])
        )
        found = (self._from_source(operation, facts) for operation in agreeing if facts)
        finding = next(filter(None, found), None)
        if finding is None and lookups.likeliest(failure) == lookups.INDEX_SELECT:
            return None
        if finding is None:
            exact = None if failure.late else failure.site
            ranked = lookups.by_doubt(operations, exact)
            lookup = next(iter(ranked), None)
            finding = (lookup and self._negative(lookup)) or self._from_run(failure, lookup)
            if ranked and ranked[0].location != exact:
                finding = amended(finding, related=_rivals(*ranked))
        evidence = observed.range_evidence(seen, "ids")
        return amended(finding, evidence=[*evidence, *observed.batch_evidence(seen)])

    def _from_source(self, operation: Operation, facts: Facts) -> Finding | None:
        if stray := next(iter(lookups.stray_ids(operation)), None):
            return self._stray(stray)
        if operation.name != PRETRAINED:
            return None
        added = tokenizers.unresized_addition(operation, facts)
        return self._unresized(operation, added, facts) if added else self._overlong(operation)

    def _stray(self, stray: Stray) -> Finding:
        operation, maker = stray.operation, stray.maker
        capacity = lookups.table_capacity(operation)
        blames_table = capacity and not stray.is_negative
        from_one = make_fix(
            "Shift the ids to start at 0",
            stray.renumbered() if stray.counts_from_one and not _reserves_zero(operation) else (),
            assumption="the ids count from 1, and 0 is not used for padding",
        )
        return report(
            self,
            stray.conflict(self.name),
            _headline(describe_size(stray.value), stray.size, capacity),
            capacity.place(stray.value) if capacity and blames_table else stray.entry.location,
            label=f"too few for id {stray.value}" if blames_table else "no row has this id",
            related=(
                _related_table(capacity),
                Related(maker.location, f"{code(maker)} gives id {stray.value}"),
                Related(operation.location, f"{callee(operation.span)} looks it up here"),
            ),
            fixes=(_enlarged(capacity, stray.excess, stray.value), from_one, _repadded(stray)),
        )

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
        ids, limit = forward.tensor("input_ids"), capacity_of(forward, *_POSITION_LIMITS)
        if not (ids and ids.rank and limit and limit.size and _has_position_table(forward)):
            return None
        length = ids.size(-1)
        if not less(limit.size, length):
            return None
        return report(
            self,
            Conflict(self.name, forward, "", found=length, expected=limit.size),
            f"sequences of {length} tokens are too long for the model's {limit.size} positions",
            limit.place(),
            related=[Related(forward.location, "the positions are looked up here")],
            fixes=[_enlarged(limit, (length - limit.size).integer, length)],
        )

    def _too_long(self, failure: Failure, operations: list[Operation]) -> Finding:
        limits = (capacity_of(operation, *_POSITION_LIMITS) for operation in operations)
        limit = next(filter(None, limits), None)
        size = f"{describe_size(limit.size)} " if limit and limit.size else ""
        return self.finding(
            f"a sequence is longer than the model's {size.replace('? ', '')}positions",
            limit.place() if limit else failure.site,
            certainty="likely",
            advice=["Tokenize with `truncation=True` and a `max_length` that the model allows."],
        )

    def _negative(self, lookup: Operation) -> Finding | None:
        """The table is large enough for the ids, so the one that failed was below 0."""
        name, rows = lookups.id_name(lookup), lookups.table_rows(lookup)
        ids = lookup.tensor(name)
        if not (ids and rows and ids.values.low < 0 <= ids.values.high < rows.low):
            return None
        path = path_back(lookup, name, lambda tensor: tensor.values.low < 0)
        maker = path[-1].span if path else lookup.span
        return self.finding(
            f"{code(maker)} gives negative ids, and {callee(lookup.span)} has no rows for those",
            maker.location,
            related=apart_from(
                maker.location, [Related(lookup.location, "they are looked up here")]
            ),
        )

    def _from_run(self, failure: Failure, operation: Operation | None) -> Finding:
        """The ids come from data, so only the run knows them."""
        seen = failure.observation
        index = reported_value(failure, "index")
        capacity = lookups.table_capacity(operation) if operation else None
        rows = reported_size(failure)
        capacity = capacity.as_run(rows) if capacity else None
        if capacity is None and seen and rows and rows.integer:
            capacity = observed_capacity(failure, seen.layer, rows.integer, "num_embeddings", 0)
        known = operation and data_entry(operation, lookups.id_name(operation))
        entry = known.location if known else violation_entry(failure, index)
        location = capacity.place() if capacity and (index or 0) >= 0 else entry
        is_one_short = bool(operation and lookups.is_one_row_short(operation))
        if capacity and is_one_short:  # One number may set both the ids and the table.
            location = capacity.chain[0].location
        highest = highest_reported(failure, "index")
        # Only an id just past the end shows how many rows are needed.
        is_next = is_one_short or bool(rows and highest is not None and rows.same(highest))
        related = (_related_table(capacity), observed.related_at(entry, "the ids come in here"))
        return self.finding(
            _headline(index, rows or (capacity.size if capacity else None), capacity)
            + if_unplaced(failure),
            location or failure.site,
            certainty="likely" if location else "unknown",
            related=apart_from(location, related),
            fixes=[_enlarged(capacity, 1, None, at_layer=True) if is_next else None],
        )


def _headline(index: object, rows: Number | None, capacity: Capacity | None) -> str:
    subject = "an id" if index in (None, "?") else f"id {index}"
    table = capacity.layer_name if capacity else "the embedding table"
    if rows is None or rows.constant is None:
        size = f", which has {code(capacity.chain[-1])} rows" if capacity else ""
        return f"{subject} is outside {table}{size}"
    size, last = counted(describe_size(rows), "row"), describe_size(rows - 1)
    return f"{subject} is outside {table}, which has {size} (valid: 0 to {last})"


def _rivals(first: Operation, *others: Operation) -> Iterator[Related]:
    """The other tables that the log does not rule out."""
    for other in others:
        if other.layer is not first.layer and not lookups.is_in_range(other):
            yield Related(other.location, f"the id may instead be outside {callee(other.span)}")


def _related_table(capacity: Capacity | None) -> Related | None:
    return capacity.related(f"gets {code(capacity.chain[0])} rows here") if capacity else None


def _enlarged(
    capacity: Capacity | None, excess: int | None, index: Number | None, at_layer: bool = False
) -> Fix | None:
    if capacity is None or not excess:
        return None
    return make_fix(
        f"Give {capacity.layer_name} {counted(excess, 'more row')}",
        shift(capacity.chain[0], excess) if at_layer else capacity.enlarged(excess, index),
        assumption="the ids are right; checkpoints saved with fewer rows will no longer fit",
    )


def _repadded(stray: Stray) -> Fix | None:
    written, padding = written_at(stray.value), stray.operation.number("padding_idx")
    if not (stray.is_negative and written and padding and padding.integer is not None):
        return None
    return make_fix(
        f"Pad with {padding}, the table's `padding_idx`",
        set_literal(written.span, padding.integer),
        assumption=f"no other code looks for {stray.value} to find the padding",
    )


def _reserves_zero(operation: Operation) -> bool:
    padding = operation.number("padding_idx")
    return padding is not None and padding.same(0)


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
