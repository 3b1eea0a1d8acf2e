"""One expression on a slice, and what an edit or a rule can say about it."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile
from typing import NamedTuple

from torchsleuth.blame.reach import Reach
from torchsleuth.blame.sides import definition_of
from torchsleuth.blame.slicing import WINDOW, Slice
from torchsleuth.blame.violation import Strand
from torchsleuth.findings import Edit, Fix, Location
from torchsleuth.provenance.arithmetic import spelling, whole_number
from torchsleuth.provenance.graph import Shape, Sizes
from torchsleuth.provenance.index import last_name
from torchsleuth.source.precedence import binding, demanded
from torchsleuth.source.values import Span


class Shift(NamedTuple):
    """The value of the enclosing sum or product, `whole`, before and after an edit, if known."""

    whole: ast.AST
    old: int | None
    new: int | None


@dataclass(frozen=True)
class Candidate:
    """`text` takes the place of `span`. `traits` are features, as `weights` names them.

    The fault is at the span, unless a `place` is given. A `title` says what the edit does, where
    the two texts would not.
    """

    span: Span
    text: str
    traits: frozenset[str]
    shift: Shift | None = None
    turn: tuple[Shape, Shape] | None = None  # The shape before and after an added call.
    place: Location | None = None
    title: str = ""

    @property
    def edit(self) -> Edit:
        return Edit(self.span.location, self.text)


@dataclass(frozen=True)
class Suspicion:
    """What a rule knows about a site: `note` says what is wrong there, in a few words.

    `fix` is what people do about it. The suspect is the site, unless a `place` is given, such
    as the row of a data file that the site reads. A `strength` of 2 is for values that leave
    little doubt, and one of 0.5 for the less likely of two readings.
    """

    note: str
    fix: Fix | None = None
    place: Location | None = None
    strength: float = 1


class Site:
    """`reach.node` is the operation that the expression is, or feeds.

    `repairs` are the fixes that the rule's finding already has.
    """

    def __init__(self, reach: Reach, cut: Slice, repairs: tuple[Fix, ...] = ()) -> None:
        self.reach, self.cut, self.repairs = reach, cut, repairs
        self.span, self.node = reach.span, reach.span.node
        self.violation = cut.violation
        self.index = cut.flow.index.of(reach.span.file.path)
        self.parent = self.index.parents.get(self.node)

    @cached_property
    def sizes(self) -> Sizes:
        return self.cut.sizes_at(self.reach)

    @cached_property
    def side(self) -> Strand:
        return self.reach.operand_strand

    @cached_property
    def number(self) -> int | None:
        return whole_number(self.node, self.sizes)

    @cached_property
    def whole(self) -> ast.AST:
        """The outermost sum or product that it is part of, or else itself."""
        node = self.node
        while isinstance(parent := self.index.parents.get(node), ast.BinOp | ast.UnaryOp):
            if whole_number(parent, self.sizes) is None and self.number is not None:
                break
            node = parent
        return node

    @cached_property
    def shape(self) -> Shape | None:
        """The shape of the tensor that the expression gives, if it is known."""
        if self.reach.form is not None and self.reach.form.shape is not None:
            return self.reach.form.shape
        shape = self.sizes.get(f"{name}.shape") if (name := spelling(self.node)) else None
        return shape if isinstance(shape, tuple) else None

    @property
    def is_read(self) -> bool:
        """Whether the value is used as it is: not called, assigned to or asked for its shape."""
        parent, node = self.parent, self.node
        if not isinstance(node, ast.expr) or isinstance(node, ast.Starred | ast.Slice):
            return False
        is_called = isinstance(parent, ast.Call) and parent.func is node
        is_measured = isinstance(parent, ast.Attribute) and parent.attr in _MEASURES
        is_stored = not isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
        return not (is_called or is_measured or is_stored or isinstance(parent, ast.Expr))

    @cached_property
    def is_only_use(self) -> bool:
        """Whether replacing it would leave a variable or an attribute that nothing reads."""
        names = (part.id for part in ast.walk(self.node) if isinstance(part, ast.Name))
        is_member = isinstance(self.node, ast.Attribute) and self.index.members[self.node.attr]
        if is_member and len(self.index.attributes_read[last_name(self.node)]) == 1:
            return True
        return any(self.reads_of(name) == 1 for name in names if name not in vars(builtins))

    def reads_of(self, name: str) -> int:
        """Counts the reads of a name in the site's scope. Returns -1 if it is bound outside."""
        scope, index = self.index.scopes[self.node], self.index
        if (scope, name) not in self.cut.memory:
            mentions = [node for node in index.names[name] if scope in index.ancestors(node)]
            signature = ast.walk(getattr(scope, "args", ast.Pass()))
            is_parameter = any(getattr(node, "arg", "") == name for node in signature)
            reads = sum(isinstance(vars(node)["ctx"], ast.Load) for node in mentions)
            self.cut.memory[scope, name] = reads if is_parameter or reads < len(mentions) else -1
        return int(self.cut.memory[scope, name])

    @property
    def is_window(self) -> bool:
        """Whether it goes into a stride, a padding or the like."""
        carriers = takewhile(lambda reach: not reach.is_node, self.reach.way_back())
        return any(getattr(reach.span.node, "arg", "") in WINDOW for reach in carriers)

    @property
    def omitting_call(self) -> Span | None:
        """If the expression is a parameter's default, the call that leaves it in force."""
        reading = self.reach.previous
        if not (isinstance(self.parent, ast.arguments) and reading and reading.callers):
            return None
        call = self.cut.span_at(reading.callers[0])
        return call if call and isinstance(call.node, ast.Call) else None

    @property
    def is_crash(self) -> bool:
        return self.reach.is_node and self.reach.role == "raises"

    @property
    def is_entry(self) -> bool:
        """Whether the offending element of a breach arises here."""
        return self.cut.entry is not None and self.cut.entry.span.node is self.node

    def definition_of(self, part: Span) -> Span:
        """Follows a part of the expression to its definition."""
        return definition_of(part, self.reach, self.cut.flow)

    def text_of(self, node: ast.AST) -> str:
        return self.span.file.text_of(node)

    def operand(self, node: ast.AST, parent: ast.AST) -> str:
        """Its text, in the parentheses that it needs as a child of `parent`."""
        text = self.text_of(node)
        is_loose = binding(node, text) < demanded(parent, node)
        return f"({text})" if is_loose or "\n" in text else text

    def replaced(self, text: str, traits: Iterable[str], node: ast.AST | None = None) -> Candidate:
        """The edit that puts another expression in the place of this one, or of `node`."""
        node = node or self.node
        new = ast.parse(f"({text}\n)", mode="eval").body
        if binding(new, text) < demanded(self.index.parents.get(node), node):
            text = f"({text})"
        return Candidate(Span(self.span.file, node), text, frozenset(traits))

    def extended(self, call: str, traits: Iterable[str]) -> Candidate:
        """The edit that calls a method on it."""
        receiver = self.operand(self.node, ast.Attribute(self.node, "", ast.Load()))  # type: ignore[arg-type]
        return Candidate(self.span, f"{receiver}.{call}", frozenset(traits))

    def rewritten(self, parts: dict[ast.AST, str], traits: Iterable[str]) -> Candidate:
        """The edit that gives some of its parts new texts, and leaves what is between them."""
        nodes = sorted(parts, key=self.span.file.location)
        stretch = _stretch(nodes[0], nodes[-1])
        text = parts[nodes[0]]
        for before, after in pairwise(nodes):
            text += self.text_of(_gap(before, after)) + parts[after]
        return Candidate(Span(self.span.file, stretch), text, frozenset(traits))


_MEASURES = ("shape", "size", "dtype", "device", "dim", "ndim", "numel")


def _stretch(first: ast.AST, last: ast.AST) -> ast.AST:
    start, end = vars(first), vars(last)
    return placed(start["lineno"], start["col_offset"], end["end_lineno"], end["end_col_offset"])


def _gap(before: ast.AST, after: ast.AST) -> ast.AST:
    start, end = vars(before), vars(after)
    return placed(start["end_lineno"], start["end_col_offset"], end["lineno"], end["col_offset"])


def placed(line: int, column: int, end_line: int, end_column: int) -> ast.AST:
    return ast.Constant(
        None, lineno=line, col_offset=column, end_lineno=end_line, end_col_offset=end_column
    )
