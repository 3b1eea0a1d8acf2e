"""Where the batch size is set, and the largest one that fits."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

from torchsleuth.engine.rule import Measured
from torchsleuth.findings import Edit, Fix, Location
from torchsleuth.findings.command_line import COMMAND_LINE, Rewording
from torchsleuth.rehearsal.gauges.memory import Batch, Memory
from torchsleuth.source.facts import Facts, Operand, Operation
from torchsleuth.source.values import Number, Origin, Tensor, Value
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.literals import written_at

_NAME = re.compile(r"batch[_-]?size|(?:^|[_.-])(?:batch|bs|bsz)$", re.IGNORECASE)
_FOR_EVALUATION = re.compile(r"val|test|dev(?!ice)", re.IGNORECASE)
_IN_CONFIG = re.compile(r"""([\w.-]{1,80})["']? ?[:=] ?(\d{1,9})\b""")
_CONFIGS = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg")
_MOST_REHEARSALS = 3
# A batch of one is not tried if the estimate leaves room for less than this many samples.
_HOPELESS = 0.5
_ASSUMPTION = "it learns as well from smaller batches; accumulating gradients makes up for them"


@dataclass(frozen=True)
class Setting:
    """A batch size, written at `place` unless a `word` of the command overrides it."""

    size: int
    place: Location
    word: Rewording | None = None

    def set_to(self, size: int) -> Fix:
        if self.word is None:
            edits = (Edit(self.place, str(size)),)
            return Fix(f"Lower the batch size to {size}", edits, _ASSUMPTION)
        old = self.word.old
        word = Rewording(old, old.removesuffix(str(self.size)) + str(size), self.word.flag)
        title = f"Run with `{word.after}` in place of `{word.before}`"
        return Fix(title, (), _ASSUMPTION, command=(word,))


@dataclass(frozen=True)
class Largest:
    """The largest batch size that fits, or 0. `peak` is known if that size was rehearsed."""

    size: int
    peak: int | None = None
    is_exact: bool = False


def setting_of(batch: Batch, measured: Measured) -> Setting | None:
    facts, run = measured.facts(), measured.rehearsal.run
    named = [found for path in run.files_read for found in _named_numbers(facts, path)]
    named.sort(key=lambda found: bool(_FOR_EVALUATION.search(found[0])) == batch.trains)
    sizes = [size for size in (batch.drawn, batch.rows) if size > 1]
    if not batch.trains and batch.rows > batch.drawn:
        # The last loader seen is the training one, which this call did not draw from.
        sizes = [batch.rows]
    for size in sizes:
        for name, word in _words(run.command, size):
            same = (place for other, _, place in named if _plain(other) == _plain(name))
            if place := next(same, None) or next(reversed(batch.loader or batch.stack), None):
                return Setting(size, place, word)
        by_name = [place for _, value, place in named if value == size]
        if place := next(chain(_traced(facts, batch, size, by_name), by_name), None):
            return Setting(size, place)
    return None


def _plain(name: str) -> str:
    return name.rpartition(".")[2].strip("-+").replace("-", "_").lower()


def _words(command: tuple[str, ...], size: int) -> Iterator[tuple[str, Rewording]]:
    for before, word in pairwise(command):
        name, _, value = word.rpartition("=")
        if value == str(size) and _NAME.search(name or before):
            yield name or before, Rewording(word, word, "" if name else before)


def _traced(facts: Facts, batch: Batch, size: int, named: list[Location]) -> Iterator[Location]:
    """Yields the literals that the interpreter traces to the loader or the model's input.

    A literal that also sets the amount of data must stay, so the loader's argument is yielded
    instead.
    """
    numbers: list[tuple[Operation, Value | None, Operand | None]] = []
    for place in batch.loader[-1:]:
        for loader in facts.operations_at(place.path, place.line):
            numbers.append((loader, loader.number("batch_size"), loader.operands.get("batch_size")))
    for place in batch.stack[-1:]:
        for operation in facts.operations_at(place.path, place.line):
            numbers += ((operation, _rows(o.value), None) for o in operation.operands.values())
    for operation, number, argument in numbers:
        origin = written_at(number)
        if origin and origin.span.text == str(size) and origin.location.path != COMMAND_LINE:
            if origin.location in named or not _sizes_data(origin, operation):
                yield origin.location
            elif argument:
                yield argument.span.location


def _rows(value: Value | None) -> Number | None:
    return value.shape.dims[0] if isinstance(value, Tensor) and value.shape.rank else None


def _sizes_data(origin: Origin, use: Operation) -> bool:
    """Whether the literal is also the length of a tensor that is made before any loop."""
    earlier = (o for o in use.trace.operations[: use.order] if not o.context.loops)
    lengths = (written_at(_rows(operation.result)) for operation in earlier)
    return any(length and length.location == origin.location for length in lengths)


def _named_numbers(facts: Facts, path: str) -> Iterator[tuple[str, int, Location]]:
    """Yields the integers named like a batch size. Rehearsing the edit shows which is right."""
    if path.endswith(_CONFIGS) and facts.project.exists(path):
        for line, text in enumerate(facts.project.lines(path), 1):
            for found in _IN_CONFIG.finditer(text.partition("#")[0]):
                if _NAME.search(found[1]):
                    start, end = found.span(2)
                    yield found[1], int(found[2]), Location(path, line, start + 1, line, end + 1)
    elif syntax := facts.syntax(path):
        for node in ast.walk(syntax.tree):
            for name, value in _names_and_values(node):
                number = value.value if isinstance(value, ast.Constant) else None
                if value and type(number) is int and _NAME.search(name):
                    yield name, number, syntax.location(value)


def _names_and_values(node: ast.AST) -> Iterator[tuple[str, ast.AST | None]]:
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=values)):
            yield from zip(map(last_name, names), values, strict=False)
        case ast.Assign(targets=[target, *_], value=value) | ast.AnnAssign(target, _, value):
            yield last_name(target), value
        case ast.keyword(arg=str(name), value=given):
            yield name, given
        case ast.arguments(args=parameters, defaults=defaults):
            yield from zip((p.arg for p in parameters[::-1]), defaults[::-1], strict=False)
        case ast.Dict(keys=keys, values=values):
            for key, item in zip(keys, values, strict=True):
                yield str(key.value) if isinstance(key, ast.Constant) else "", item
        case ast.Call(args=flags, keywords=options):
            default = next((option.value for option in options if option.arg == "default"), None)
            yield from ((str(f.value), default) for f in flags if isinstance(f, ast.Constant))


def largest_fitting(
    memory: Memory, size: int, card: int, peak_at: Callable[[int], int | None]
) -> Largest:
    """Searches for the largest batch size that fits.

    Each guess is extrapolated from the last two peaks, and then rehearsed.
    """
    power = max(memory.blow_up.shape.count(size), 1) if memory.blow_up else 1
    points = [(0, memory.fixed), (size, memory.peak)]
    best, too_large = Largest(0), size
    for left in range(_MOST_REHEARSALS, -1, -1):
        (one, low), (other, high) = sorted(points[-2:])
        if high <= low:
            break
        scaled = one**power + (card - low) * (other**power - one**power) / (high - low)
        guess = min(int(max(scaled, 1) ** (1 / power)), too_large - 1)
        if guess <= best.size:
            return Largest(best.size, best.peak, is_exact=True)
        peak = peak_at(guess) if left and scaled >= _HOPELESS else None
        if peak is None:
            return best if best.size else Largest(guess if scaled >= 1 else 0)
        points.append((guess, peak))
        best, too_large = (Largest(guess, peak), too_large) if peak <= card else (best, guess)
    return best
