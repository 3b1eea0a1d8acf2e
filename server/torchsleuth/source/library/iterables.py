"""`range`, `zip`, `enumerate` and the other ways to iterate."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce
from itertools import (
    accumulate,
    combinations,
    combinations_with_replacement,
    cycle,
    islice,
    permutations,
    product,
    zip_longest,
)

from torchsleuth.source.interpreter import collections, failures
from torchsleuth.source.interpreter.attribute_views import set_content
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.classes import has_method
from torchsleuth.source.interpreter.comprehensions import flat_map
from torchsleuth.source.interpreter.conditions import boolean
from torchsleuth.source.interpreter.forgetting import one_of
from torchsleuth.source.interpreter.iteration import remainder, was_read
from torchsleuth.source.interpreter.loops import general_element
from torchsleuth.source.library.lists import reversed_sequence
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    NONE,
    ONE,
    ZERO,
    Constant,
    Deferred,
    Instance,
    Mutable,
    Number,
    Sequence,
    Slice,
    Text,
    Unknown,
    Value,
    as_number,
    join,
    minimum,
    unwrapped,
)
from torchsleuth.source.values.containers import MAX_ITEMS

_ENDLESS = 2**62
_SELECTIONS: dict[str, Callable[[tuple[Value, ...], int], Iterable[tuple[Value, ...]]]] = {
    "combinations": combinations,
    "combinations_with_replacement": combinations_with_replacement,
    "permutations": permutations,
}
_TUPLE_SIZES = {"_single": 1, "_pair": 2, "_triple": 3, "_quadruple": 4}


def _whole(call: Invocation, operand: Operand) -> Number:
    number = as_number(unwrapped(call.machine.current(operand.value))) or Number.unknown()
    return number if number.kind == "int" else number.restated("int", number.origins)


@builtin("builtins.len", signature="value")
def _len(call: Invocation) -> Value:
    length = call.machine.length(call.operand("value"))
    return length if length.constant is not None else length.with_origins((call.origin,))


@builtin("builtins.range", "builtins.xrange", "tqdm.trange", "tqdm.auto.trange")
def _range(call: Invocation) -> Value:
    numbers = [_whole(call, operand) for operand in call.positional]
    if any(type(getattr(value, "constant", None)) is float for value in call.arguments.values):
        message = "a range needs whole numbers"
        failures.fail(call.machine, "TypeError", failures.WRONG_SORT, call.span, message)
    if call.arguments.more_positional or not 1 <= len(numbers) <= 3:
        return Sequence.repeating(Number.unknown(), kind="range")
    start, stop, step = [*([ZERO] * (len(numbers) == 1)), *numbers, ONE][:3]
    return collections.range_of(start, stop, step)


@builtin("itertools.count", signature="start, step")
def _count(call: Invocation) -> Value:
    start = call.number("start", 0)
    rises = call.number("step", 1).low >= 0
    later = Number.unknown(low=start.low) if rises else Number.unknown()
    return Sequence("iterator", (start,), later, Number.unknown(low=2))


@builtin("builtins.slice")
def _slice(call: Invocation) -> Value:
    return _slice_of(call.arguments.values)


def _slice_of(values: list[Value]) -> Slice:
    bounds = [*([NONE] * (len(values) == 1)), *values, NONE, NONE, NONE]
    return Slice(bounds[0], bounds[1], bounds[2])


def zipped(columns: list[Sequence]) -> Sequence:
    if any(column.complete for column in columns):
        columns = [collections.spelled_out(column) for column in columns]
    length = columns[0].length
    for column in columns[1:]:
        length = minimum(length, column.length)
    exact = min((len(c.items) for c in columns if c.complete), default=None)
    count = min(len(column.items) for column in columns) if exact is None else exact
    items = tuple(
        Sequence.of(
            column.items[index] if index < len(column.items) else one_of(column.rest or Unknown())
            for column in columns
        )
        for index in range(count)
    )
    source = next((column.source for column in columns if column.source), None)
    if exact is not None:
        return replace(Sequence.of(items, "iterator"), source=source)
    rest = Sequence.of(general_element(column.elements[count:]) for column in columns)
    return Sequence("iterator", items, rest, length, source=source)


@builtin("builtins.zip")
def _zip(call: Invocation) -> Value:
    machine, more = call.machine, call.arguments.more_positional
    columns, may_run_short = [], False
    for operand in call.positional:
        may_run_short |= was_read(machine, operand.value)
        columns.append(machine.iterate(operand))
    if more is None:
        found = zipped(columns) if columns else Sequence.of((), "iterator")
        is_sure = not may_run_short or all(column.complete for column in columns)
        return found if is_sure else remainder(found)
    # `zip(*rows)` turns any number of rows into columns of that length.
    rows, count = (
        [*columns, machine.iterate(Operand(more, call.span))],
        call.arguments.from_position(0),
    )
    return collections.transposed(zipped(rows), count.length)


@builtin("builtins.enumerate", signature="iterable, start")
def _enumerate(call: Invocation) -> Value:
    found, start = call.sequence("iterable"), call.number("start", 0)
    known = len(found.items) if found.complete or found.items else 1
    items = [start + Number(index) for index in range(known)]
    if found.complete:
        items[-1:] = [item.with_origins(found.length.origins) for item in items[-1:]]
        return zipped([Sequence.of(items), found])
    later = Number.varying(start + known, start + found.length - 1)
    first = found.items or (one_of(found.elements[0]),)
    return zipped(
        [Sequence("tuple", tuple(items), later, found.length), replace(found, items=first)]
    )


@builtin("builtins.reversed", signature="iterable")
def _reversed(call: Invocation) -> Value:
    found = collections.spelled_out(call.sequence("iterable"))
    return replace(reversed_sequence(found), kind="iterator")


@builtin("builtins.map")
def _map(call: Invocation) -> Value | None:
    if len(call.positional) < 2 or call.arguments.open:
        return None
    machine, function = call.machine, call.positional[0].value
    rows = zipped([machine.iterate(operand) for operand in call.positional[1:]])

    def produce(row: Value) -> Sequence:
        values = row.items if type(row) is Sequence else (Unknown(),)
        return Sequence.of([machine.invoke(function, call.span, *values)])

    return replace(flat_map(machine, rows, call.span, produce), kind="iterator")


@builtin("functools.reduce", signature="function, iterable, initial")
def _reduce(call: Invocation) -> Value | None:
    found = call.sequence("iterable")
    values = [call.value("initial")] * ("initial" in call.operands) + list(found.items)
    if not found.complete or not values:
        return None
    total = values[0]
    for value in values[1:]:
        total = call.machine.invoke(call.value("function"), call.span, total, value)
    return total


@builtin("builtins.filter", "itertools.takewhile", signature="test, iterable")
def _filter(call: Invocation) -> Value:
    found = call.sequence("iterable")
    is_few = call.word == "filter" and found.complete and len(found.items) <= MAX_ITEMS
    if is_few and not found.source and (kept := _passing(call, found.items)) is not None:
        return Sequence.of(kept, "iterator")
    return Sequence.repeating(collections.unmarked(found), kind="iterator")


def _passing(call: Invocation, items: tuple[Value, ...]) -> list[Value] | None:
    """The items that pass the test, or None if any verdict is unknown."""
    machine, test, kept = call.machine, call.value("test"), []
    for item in items:
        verdict = machine.truth(
            machine.invoke(test, call.span, item) if call.given("test") else item
        )
        if verdict is None:
            return None
        kept += [item] * verdict
    return kept


@builtin("itertools.zip_longest")
def _zip_longest(call: Invocation) -> Value | None:
    columns = [call.machine.iterate(operand) for operand in call.positional]
    if call.arguments.open or not all(column.complete for column in columns):
        return None
    rows = zip_longest(*(column.items for column in columns), fillvalue=call.value("fillvalue"))
    return Sequence.of(map(Sequence.of, rows), "iterator")


@builtin("operator.itemgetter", "operator.attrgetter", signature="key")
def _getter(call: Invocation) -> Value | None:
    return call.new(call.name) if len(call.operands) == 1 and not call.arguments.open else None


@builtin("operator.itemgetter.__call__", "operator.attrgetter.__call__", signature="owner")
def _get(call: Invocation) -> Value | None:
    owner, key = call.operand("owner"), call.instance.arguments["key"]
    if "itemgetter" in call.name:
        return call.machine.item(owner, key, call.span)
    name = key.value.value if type(key.value) is Text else None
    return call.machine.attribute(owner, name, call.span) if name and "." not in name else None


@builtin("builtins.iter", signature="iterable")
def _iter(call: Invocation) -> Value:
    found = replace(call.sequence("iterable"), kind="iterator")
    return call.machine.allocate(found) if _is_settings(found) else found


def _is_settings(found: Sequence) -> bool:
    """Whether the items are sizes, names or layers, which an iterator yields one by one.

    For other items, such as batches, the position is not tracked: any item stands for the next.
    """
    parts = (
        p for item in found.items for p in getattr(collections.content_of(item), "items", (item,))
    )
    is_plain = all(type(part) in (Number, Text, Instance, Constant) for part in parts)
    return found.complete and not found.source and is_plain


@builtin("builtins.next", signature="iterable, default")
def _next(call: Invocation) -> Value:
    value, node = call.value("iterable"), call.operand("iterable").span.node
    if type(value) is Instance and has_method(value, "__next__"):
        return call.machine.invoke_method(value, "__next__", call.span)
    left = None if call.machine.generalizing else collections.content_of(value)
    if type(value) is Mutable and type(left) is Sequence and left.kind == "iterator" and left.items:
        later = replace(left, items=left.items[1:], length=left.length - 1)
        set_content(call.machine, value, later)
        return left.items[0]
    if type(value) is Deferred:
        # Run the generator again, as it resumes in whatever state its consumer has left.
        value.result = None
    found = call.sequence("iterable")
    # An iterator created in the argument itself is still at its first item.
    is_new = hasattr(node, "func") or hasattr(node, "generators")
    if found.elements:
        element = found.elements[0] if is_new else general_element(found.elements)
        if found.rest is not None and call.machine.generalizing and not is_new:
            element = found.rest
    else:
        element = Unknown()
    element = one_of(element)
    may_end = "default" in call.operands and not (is_new and found.items)
    return join(element, call.value("default")) if may_end else element


@builtin(
    *("tqdm.tqdm", "tqdm.auto.tqdm", "tqdm.notebook.tqdm", "tqdm.autonotebook.tqdm"),
    *("tqdm.tqdm_notebook", "rich.progress.track"),
    signature="iterable",
)
def _progress(call: Invocation) -> Value:
    bar = call.new("ProgressBar")
    call.machine.store(bar.attributes, "iterable", call.value("iterable"))
    return bar


@builtin("ProgressBar.__iter__")
def _progress_items(call: Invocation) -> Value:
    return call.machine.iterate(Operand(call.instance.attributes["iterable"], call.span))


@builtin("itertools.chain", "itertools.chain.from_iterable")
def _chain(call: Invocation) -> Value:
    machine, parts = call.machine, call.arguments.from_position(0)
    if call.word == "from_iterable":
        parts = call.sequence("0")
    found = [machine.iterate(Operand(part, call.span)) for part in parts.elements]
    if parts.rest is not None:
        found[-1] = collections.summarized(found[-1], Number.unknown(low=0))
    return collections.concatenate(Sequence.of((), "iterator"), *found)


@builtin("itertools.cycle", "itertools.islice", signature="iterable")
def _cycle(call: Invocation) -> Value:
    found = call.sequence("iterable")
    if call.word == "islice" and found.complete and not found.source:
        bounds = call.arguments.values[1:]
        part = _slice_of(bounds)
        # An iterator may be partly consumed already, so it cannot be sliced by position.
        if found.kind != "iterator":
            return replace(collections.sliced(found, part), kind="iterator")
    element = general_element(found.elements) if found.elements else Unknown()
    if call.word == "cycle" and found.items and _is_settings(found):
        first = tuple(islice(cycle(found.items), MAX_ITEMS))
        endless = Sequence("iterator", first, element, Number.unknown(low=MAX_ITEMS))
        return call.machine.allocate(endless)
    if call.word == "islice" and found.items:
        element = found.items[0] if found.source else collections.unmarked(found)
    return replace(Sequence.repeating(element, kind="iterator"), source=found.source)


@builtin("itertools.pairwise", signature="iterable")
def _pairwise(call: Invocation) -> Value | None:
    found = call.sequence("iterable")
    return zipped([found, Sequence.of(found.items[1:])]) if found.complete else None


@builtin("itertools.product")
def _product(call: Invocation) -> Value | None:
    factors = [call.machine.iterate(operand) for operand in call.positional]
    times = call.number("repeat", 1).integer
    if times is None or not 0 <= times * len(factors) <= MAX_ITEMS or call.arguments.open:
        return None
    factors *= times
    count = reduce(operator.mul, (factor.length for factor in factors), ONE)
    if all(factor.complete for factor in factors) and count.high <= MAX_ITEMS:
        return Sequence.of(map(Sequence.of, product(*(f.items for f in factors))), "iterator")
    element = Sequence.of(collections.any_element(factor) for factor in factors)
    return Sequence.repeating(element, count, "iterator")


@builtin("itertools.accumulate", signature="iterable, func")
def _accumulate(call: Invocation) -> Value | None:
    found, machine = call.sequence("iterable"), call.machine
    if not found.complete or call.arguments.open:
        return None

    def combine(total: Value, item: Value) -> Value:
        if call.given("func"):
            return machine.invoke(call.value("func"), call.span, total, item)
        return machine.binary("add", Operand(total, call.span), Operand(item, call.span), call.span)

    values = [call.value("initial")] * call.given("initial") + list(found.items)
    return Sequence.of(accumulate(values, combine), "iterator")


@builtin(*(f"itertools.{name}" for name in _SELECTIONS), signature="iterable, r")
def _selections(call: Invocation) -> Value | None:
    found = call.sequence("iterable")
    size = call.number("r", len(found.items)).integer
    if not found.complete or size is None or not 0 <= size <= MAX_ITEMS:
        return None
    rows = list(islice(_SELECTIONS[call.word](found.items, size), MAX_ITEMS + 1))
    return Sequence.of(map(Sequence.of, rows), "iterator") if len(rows) <= MAX_ITEMS else None


@builtin("itertools.tee", signature="iterable, n")
def _tee(call: Invocation) -> Value | None:
    found, count = call.sequence("iterable"), call.number("n", 2).integer
    if count is None or count > MAX_ITEMS or not _is_settings(found):
        return None
    return Sequence.of(call.machine.allocate(replace(found, kind="iterator")) for _ in range(count))


@builtin("itertools.repeat", signature="item, times")
def _repeat(call: Invocation) -> Value:
    single = Sequence.of([call.value("item")], "iterator")
    return collections.repeat(single, call.number("times", _ENDLESS))


@builtin(*(f"torch.nn.modules.utils.{name}" for name in _TUPLE_SIZES), signature="value")
def _as_tuple(call: Invocation) -> Value | None:
    value = collections.content_of(call.value("value"))
    if type(value) is Number:
        return Sequence.of([value] * _TUPLE_SIZES[call.word])
    return replace(value, kind="tuple") if type(value) is Sequence else None


@builtin("builtins.any", "builtins.all", signature="iterable")
def _any(call: Invocation) -> Value:
    found, stop_on = call.sequence("iterable"), call.word == "any"
    verdicts = [call.machine.truth(item) for item in found.items]
    if stop_on in verdicts:
        return boolean(stop_on)
    return boolean(None if None in verdicts or not found.complete else not stop_on)
