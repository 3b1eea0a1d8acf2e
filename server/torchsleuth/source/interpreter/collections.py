"""What Python does with sequences and mappings, on their abstract forms."""

from __future__ import annotations

from typing import Any

from torchsleuth.source.interpreter.comparisons import NO_KEY, entry_key, key_of, value_of
from torchsleuth.source.values import (
    ONE,
    ZERO,
    Class,
    Instance,
    Mapping,
    Mutable,
    Number,
    Origins,
    Sequence,
    Slice,
    Text,
    Union,
    Unknown,
    Value,
    as_number,
    is_none,
    join,
    join_all,
    maximum,
    merge_origins,
    minimum,
    unknown_size,
)
from torchsleuth.source.values.containers import MAX_ENTRIES, MAX_ITEMS
from torchsleuth.source.values.record import replace

_MAX_RANGE_ITEMS = 16
# A set iterates over these in order: each has its own slot in the smallest table.
_IN_HASH_ORDER = range(8)


def unknown_sequence(kind: str = "list") -> Sequence:
    return Sequence.repeating(Unknown(), kind=kind)


def elements_of(value: Value) -> Sequence:
    """What iterating over an unknown gives. Its length is the same each time."""
    if type(value) is not Unknown:
        return unknown_sequence()
    length = value.views.get(len)
    if type(length) is not Number:
        length = value.views[len] = unknown_size(f"len({value.name})" if value.name else "")
    return Sequence.repeating(Unknown(), length, "list")


def unknown_mapping() -> Mapping:
    return Mapping({}, Unknown(), Unknown())


def content_of(value: Value) -> Value:
    """A container's present content, one level deep."""
    if type(value) is Union and all(type(option) is Mutable for option in value.options):
        return join_all(map(content_of, value.options))
    return value.content if type(value) is Mutable else value


def any_element(sequence: Sequence) -> Value:
    """Returns one value that stands for any of the elements."""
    if sequence.kind == "range" and sequence.items and type(first := sequence.items[0]) is Number:
        later = sequence.elements[-1]
        if type(later) is Number:
            ends = [symbol.choices for symbol in later.symbols.values() if symbol.varies]
            last = ends[0][-1] if len(ends) == len(later.terms) == 1 and ends[0] else later
            if (last - first).high > 0 and later.low >= first.low:
                return Number.varying(first, last)
    return join_all(sequence.elements)


def summarized(sequence: Sequence, length: Number | None = None) -> Sequence:
    """The same elements in an unknown order, and perhaps another number of them."""
    if not sequence.elements:
        return sequence
    element = any_element(sequence)
    return Sequence.repeating(element, length or sequence.length, sequence.kind, sequence.origins)


def some_of(sequence: Sequence) -> Sequence:
    return summarized(sequence, Number.unknown(low=0, high=sequence.length.high))


def unmarked(sequence: Sequence) -> Value:
    """Returns any element, without assuming that the ends of a range are still present."""
    element = any_element(sequence)
    return Number.unknown("", *element.bounds, element.kind) if type(element) is Number else element


def some_index(length: Number, origins: Origins) -> Number:
    """Returns an index into a sequence. The first and the last are both expected to occur."""
    if length.high <= 0:
        return Number.unknown(low=0)
    return Number.varying(ZERO, length - ONE, origins=origins)


def concatenate(first: Sequence, *others: Sequence) -> Sequence:
    for other in others:
        items, later = first.items, other.elements
        if first.rest is None:
            items, later = items + other.items, later[len(other.items) :]
        else:
            later = (first.rest, *later)
        if len(items) > MAX_ENTRIES:
            items, later = items[:MAX_ITEMS], items[MAX_ITEMS:] + later
        rest = join_all(later) if later else None
        origins = first.origins or other.origins
        first = Sequence(
            first.kind, items, rest, first.length + other.length, origins, first.fields
        )
    return first


def repeat(sequence: Sequence, count: Number) -> Sequence:
    times = count.integer
    if times is not None and sequence.complete and times * len(sequence.items) <= MAX_ITEMS:
        length = sequence.length * max(times, 0)
        length = length.with_origins(count.origins)
        return replace(sequence, items=sequence.items * times, length=length, fields=())
    # A symbolic count is taken to be no less than 0, so that padding adds up to its width.
    return summarized(sequence, sequence.length * (ZERO if count.high < 0 else count))


def distinct(sequence: Sequence) -> Sequence:
    keys = [item if type(item) is Class else key_of(item) for item in sequence.items]
    if sequence.complete and NO_KEY not in keys:
        by_key = dict(zip(keys, sequence.items, strict=True))
        order = [key for key in _IN_HASH_ORDER if key in by_key] if _is_ordered(keys) else by_key
        return Sequence.of((by_key[key] for key in order), "set", sequence.origins)
    return replace(some_of(sequence), kind="set")


def _is_ordered(keys: list[object]) -> bool:
    return all(key in _IN_HASH_ORDER for key in keys)


def as_iterated(sequence: Sequence) -> Sequence:
    """Forgets the order of a set, unless it holds only small numbers such as dimensions."""
    if sequence.kind != "set" or _is_ordered([key_of(item) for item in sequence.elements]):
        return sequence
    return summarized(sequence)


def combined_sets(name: str, first: Sequence, second: Sequence) -> Sequence | None:
    """Computes `|`, `&` or `-` of two sets."""
    if name == "or":
        return distinct(concatenate(first, second))
    keys, others = ([key_of(item) for item in side.items] for side in (first, second))
    if name not in ("and", "sub") or NO_KEY in keys + others or first.rest or second.rest:
        return None
    pairs = zip(keys, first.items, strict=True)
    return Sequence.of((item for key, item in pairs if (key in others) == (name == "and")), "set")


def with_slice(sequence: Sequence, part: Slice, new: Sequence) -> Sequence:
    """The list after `sequence[part] = new`."""
    bounds: list[Any] = [key_of(bound) for bound in (part.start, part.stop, part.step)]
    is_known = all(bound is None or type(bound) is int for bound in bounds)
    if not (is_known and sequence.complete and new.complete and bounds[2] is None):
        return summarized(concatenate(sequence, new), Number.unknown(low=0))
    items = list(sequence.items)
    items[slice(*bounds)] = new.items
    return concatenate(Sequence.of((), sequence.kind, sequence.origins), Sequence.of(items))


def element_at(sequence: Sequence, index: Value) -> Value:
    position = index.integer if type(index) is Number else None
    if position is not None and position < 0 and sequence.length.integer is not None:
        position += sequence.length.integer
    if position is None:
        return any_element(sequence)
    if 0 <= position < len(sequence.items):
        return sequence.items[position]
    if sequence.rest is None:
        return Unknown()
    return sequence.rest if position >= 0 else any_element(sequence)


def sliced(sequence: Sequence, part: Slice) -> Sequence:
    bounds = [None if is_none(bound) else as_number(bound) for bound in (part.start, part.stop)]
    given = [bound for bound in (part.start, part.stop, part.step) if not is_none(bound)]
    if all(type(bound) is Number and bound.integer is not None for bound in given):
        start, stop, step = (
            getattr(b, "integer", None) for b in (part.start, part.stop, part.step)
        )
        within = (start or 0) >= 0 and (step or 1) > 0 and 0 <= (stop or -1) <= len(sequence.items)
        if step != 0 and (sequence.complete or within):
            return Sequence.of(sequence.items[start:stop:step], sequence.kind, sequence.origins)
    if given == [part.step] and getattr(part.step, "constant", None) == -1:
        return summarized(sequence)
    if not is_none(part.step) or len(given) != sum(bound is not None for bound in bounds):
        return some_of(sequence)
    first = _position(bounds[0], sequence.length, ZERO)
    last = _position(bounds[1], sequence.length, sequence.length)
    if first is None or last is None:
        return some_of(sequence)
    length = maximum(last - first, ZERO)
    if sequence.rest is not None and first.low >= len(sequence.items):
        return Sequence.repeating(sequence.rest, length, sequence.kind, sequence.origins)
    return summarized(sequence, length)


def _position(bound: Number | None, length: Number, default: Number) -> Number | None:
    if bound is None:
        return default
    if bound.high < 0:
        return maximum(length + bound, ZERO)
    return minimum(bound, length) if bound.low >= 0 else None


def as_mapping(value: Value) -> Mapping:
    content = content_of(value)
    if type(content) is Instance:
        content = content.attributes.get("<items>", content)
    return content if type(content) is Mapping else unknown_mapping()


def mapping_length(mapping: Mapping) -> Number:
    if mapping.complete:
        return Number(len(mapping.entries), mapping.origins)
    if mapping.length is None:
        mapping.length = unknown_size(origins=mapping.origins)
    return mapping.length


def mapping_view(mapping: Mapping, part: str) -> Sequence:
    """Returns the mapping's `keys`, `values` or `items`, as `part` says."""
    pairs = [(value_of(key), value) for key, value in mapping.entries.items()]
    if mapping.rest is not None:
        pairs.append((mapping.rest_key or Unknown(), mapping.rest))
    elements = [Sequence.of(pair) if part == "items" else pair[part == "values"] for pair in pairs]
    if mapping.complete:
        return Sequence.of(elements, "list", mapping.origins)
    return Sequence.repeating(join_all(elements), mapping_length(mapping), "list", mapping.origins)


def look_up(mapping: Mapping, index: Value, default: Value | None = None) -> Value:
    key = entry_key(index)
    if key in mapping.entries:
        found = [mapping.entries[key]]
        maybe_absent = key in mapping.optional
    else:
        found = list(mapping.entries.values()) if key is NO_KEY else []
        found += [mapping.rest] if mapping.rest is not None else []
        maybe_absent = True
    if default is not None and maybe_absent:
        found.append(default)
    if found == [mapping.rest] and type(mapping.rest) is Unknown:
        return mapping.rest.views.setdefault((key,), Unknown()) if key is not NO_KEY else Unknown()
    return join_all(found)


class MappingBuilder:
    """Makes a changed copy of a mapping."""

    def __init__(self, start: Mapping) -> None:
        self.mapping = replace(start, entries=dict(start.entries), length=None, source=None)

    def set(self, index: Value, value: Value) -> None:
        mapping, key = self.mapping, entry_key(index)
        if key is not NO_KEY and (key in mapping.entries or len(mapping.entries) < MAX_ENTRIES):
            mapping.entries[key] = value
            if key in mapping.optional:
                mapping.optional -= {key}
            return
        if key is NO_KEY:
            for known, old in mapping.entries.items():
                mapping.entries[known] = join(old, value)
        mapping.rest = join(mapping.rest, value) if mapping.rest else value
        mapping.rest_key = join(mapping.rest_key, index) if mapping.rest_key else index

    def update(self, other: Mapping) -> None:
        if other.rest is not None:
            self.set(other.rest_key if type(other.rest_key) is Unknown else Text(), other.rest)
        mapping = self.mapping
        for key, value in other.entries.items():
            if key not in other.optional:
                self.set(value_of(key), value)
            elif key in mapping.entries:
                mapping.entries[key] = join(mapping.entries[key], value)
            else:
                mapping.entries[key] = value
                mapping.optional |= {key}
        mapping.origins = merge_origins(mapping.origins, other.origins)

    def add_pairs(self, pairs: Sequence) -> None:
        for pair in pairs.elements:
            content = content_of(pair)
            if type(content) is Sequence and len(content.items) == 2:
                self.set(content.items[0], content.items[1])
            else:
                self.set(Unknown(), Unknown())
        if pairs.rest is not None and self.mapping.rest is None:
            self.mapping.optional = frozenset(self.mapping.entries)


def range_of(start: Number, stop: Number, step: Number) -> Sequence:
    """Builds a `range`. A long one has its first item, and one symbol for all the others."""
    stride = step.integer
    if (stride is None and step.high <= 0) or stride == 0:
        return Sequence.repeating(Number.unknown(), kind="range")
    span = (start - stop) if stride and stride < 0 else (stop - start)
    size = Number(abs(stride), step.origins) if stride else step
    count = span if size.same(1) else (span + size - 1) // size
    count = count.restated("int", count.origins)
    if count.high <= 0:
        return Sequence.of((), "range")
    if count.integer is not None and count.integer <= _MAX_RANGE_ITEMS:
        items = tuple(start + step * index for index in range(count.integer))
        last = items[-1].with_origins(stop.origins)
        return Sequence("range", (*items[:-1], last), None, count, stop.origins)
    second, last = start + step, start + step * (count - ONE)
    ends = (last, second) if stride and stride < 0 else (second, last)
    later = Number.varying(*ends) if stride else Number.unknown(low=start.low)
    return Sequence("range", (start,), later, count, stop.origins)


def with_next_item(sequence: Sequence) -> Sequence:
    """Makes one more item of a known-length range explicit. Other sequences are unchanged."""
    count, rest, items = sequence.length.integer, sequence.rest, sequence.items
    if sequence.kind != "range" or count is None or count > MAX_ITEMS or type(rest) is not Number:
        return sequence
    if rest.constant is not None:
        return replace(sequence, items=(*items, rest), rest=None)
    latest, symbol = items[-1] if items else None, rest.symbol
    if type(latest) is not Number or latest.integer is None or not symbol or not symbol.choices:
        return sequence
    rises = symbol.low > latest.integer
    following, last = symbol.choices if rises else symbol.choices[::-1]
    ends = (following + (following - latest), last)
    later = Number.varying(*(ends if rises else ends[::-1]))
    return replace(sequence, items=(*items, following), rest=later)


def spelled_out(sequence: Sequence) -> Sequence:
    """A range with all its items, if they are known and not too many."""
    while (longer := with_next_item(sequence)) is not sequence:
        sequence = longer
    return sequence


def transposed(columns: Sequence, length: Number) -> Sequence:
    """Turns each tuple in `columns` into a column of `length` rows.

    The last item of each tuple stands for all further rows.
    """

    def column(values: Value) -> Value:
        known = values.items if type(values) is Sequence else (Unknown(),)
        return Sequence("tuple", known[:-1], known[-1], length)

    rest = columns.rest and column(columns.rest)
    return replace(columns, items=tuple(map(column, columns.items)), rest=rest)
