"""What the interpreter saw happen, in order, from one entry point."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal, final

from torchsleuth.findings import Location, Problem
from torchsleuth.source.values import (
    NONE,
    Instance,
    Number,
    Origin,
    Origins,
    Span,
    Tensor,
    Value,
    merge_origins,
)
from torchsleuth.source.values.record import Record


@final
@dataclass(slots=True, unsafe_hash=True)
class Operand(Record):
    """A value and the expression that gave it. If the user wrote none, the span is the call's."""

    value: Value
    span: Span

    @property
    def location(self) -> Location:
        return self.span.location

    @property
    def text(self) -> str:
        return self.span.text


# loop: the span is the loop or comprehension; `arm` counts its passes from 0. A long loop is run
#   for its first step, and once more for all later steps; `subject` is what it iterates over.
# branch: an undecided `if`, or the like; the span is the test, and `arm` is 1 where it holds.
# guard: the same, once the other arm has left by return, continue, break or raise.
# assumed: a branch decided by a flag's default, a config file or the machine: see `origins`.
# try, except: the span is the `try` statement, and the handler.
# choice: the callee or an operand is one of several, and this is a try with one of them.
# loading: a `DataLoader`, the `subject`, is fetching and collating: in a worker, if it has any.
# wrapper: a call of the `subject`, a `DataParallel` or `DistributedDataParallel`.
# checkpoint: a call of `checkpoint`, whose arguments the `subject` holds.
ScopeKind = Literal[
    "loop", "branch", "guard", "assumed", "try", "except", "choice",
    "loading", "wrapper", "checkpoint",
]  # fmt: skip
_kind_of = attrgetter("kind")


@final
@dataclass(slots=True, unsafe_hash=True)
class Scope(Record):
    """A construct around an operation, in its own function or in a caller.

    `identity` is shared by the arms or passes of one execution of the construct.
    """

    kind: ScopeKind
    span: Span
    identity: int
    arm: int = 0
    origins: Origins = ()
    subject: Value | None = None


@final
@dataclass(slots=True, unsafe_hash=True)
class Context(Record):
    """`stack` holds the user's calls that led here, and `scopes` what encloses it, outermost first.

    `function` is the innermost function's definition. A mode that is None is unknown.
    """

    stack: tuple[Span, ...] = ()
    scopes: tuple[Scope, ...] = ()
    function: Span | None = None
    grad_enabled: bool | None = True
    autocast: bool | None = False

    def within(self, *kinds: ScopeKind) -> tuple[Scope, ...]:
        return tuple([scope for scope in self.scopes if scope.kind in kinds])

    @property
    def loops(self) -> tuple[Scope, ...]:
        return self.within("loop")

    @property
    def sure(self) -> bool:
        """Whether it runs whenever the entry point does, given that loops are not empty."""
        return not self.within("branch", "guard", "except", "choice")

    @property
    def speculative(self) -> bool:
        """Whether these operands may never meet in a real run. Report nothing from them."""
        return "choice" in map(_kind_of, self.scopes)

    @property
    def assumptions(self) -> Origins:
        """The defaults and the like that decided the branches around it."""
        return tuple(origin for scope in self.within("assumed") for origin in scope.origins)

    def implies(self, other: Context) -> bool:
        """Whether every undecided turn taken to get to `other` was also taken to get here."""
        taken = {(scope.identity, scope.arm) for scope in self.scopes}
        needed = other.within("branch", "guard", "except", "choice")
        return all((scope.identity, scope.arm) in taken for scope in needed)

    def excludes(self, other: Context) -> bool:
        """Whether the two are in different arms of one branch, so that never both run."""
        arms = {scope.identity: scope.arm for scope in self.within("branch", "guard", "choice")}
        return any(arms.get(scope.identity, scope.arm) != scope.arm for scope in other.scopes)


@dataclass(slots=True, eq=False, repr=False)
class Operation:
    """A call into a library, an operator on tensors, or one of the events that `Facts` lists.

    `name` is canonical: the first name that its model is registered under. `spelling` is the
    name that the user reached it by. `order` is its index in `trace.operations`. `layer` is the
    module or other library object that it is a method of, and `training` that module's mode then.
    `discarded` says that the call is a statement of its own. `written` is the tensor that it
    changed in place, as it was before.
    """

    name: str
    spelling: str
    span: Span
    context: Context
    trace: Trace
    order: int
    operands: dict[str, Operand]
    result: Value = NONE
    layer: Instance | None = None
    training: bool | None = None
    discarded: bool = False
    written: Tensor | None = None

    @property
    def location(self) -> Location:
        return self.span.location

    @property
    def stack(self) -> tuple[Location, ...]:
        """As in a traceback: the user's frames, outermost first, ending with this one."""
        return (*(span.location for span in self.context.stack), self.location)

    def value(self, name: str) -> Value | None:
        """An operand's value, or else that of the layer's constructor argument."""
        operand = self.operand(name)
        return operand.value if operand else None

    def operand(self, name: str) -> Operand | None:
        found = self.operands.get(name)
        return self.layer.arguments.get(name) if found is None and self.layer else found

    def tensor(self, name: str) -> Tensor | None:
        value = self.value(name)
        return value if isinstance(value, Tensor) else None

    def number(self, name: str) -> Number | None:
        value = self.value(name)
        return value if isinstance(value, Number) else None

    def __repr__(self) -> str:
        return f"{self.name} at {self.location}"


@dataclass(slots=True, eq=False)
class Conflict:
    """A precondition of an operation that known values break.

    `kind` is the name of the rule that reports it, and `variant` tells its forms apart. `operands`
    names those involved. `found` and `expected` are the two things that disagree (sizes, dtypes,
    devices), each with its origins. It is `certain` if it fails whenever the operation runs, and
    otherwise fails on some step. `others` are earlier operations that take part.
    """

    kind: str
    operation: Operation
    message: str
    operands: tuple[str, ...] = ()
    found: Value | None = None
    expected: Value | None = None
    certain: bool = True
    variant: str = ""
    dim: int | None = None
    others: tuple[Operation, ...] = ()

    @property
    def assumptions(self) -> tuple[Origin, ...]:
        """The defaults, config values and machine traits that it rests on."""
        origins = self.operation.context.assumptions
        for value in (self.found, self.expected):
            origins = merge_origins(origins, value.origins if value else ())
        return tuple(origin for origin in origins if origin.is_assumed)

    @property
    def proven(self) -> bool:
        """Whether it deserves an error rather than a warning."""
        return self.certain and self.operation.context.sure and not self.assumptions


# One binding of a variable: its function or file, the call stack, the number of operations so far,
# its name and its value.
Variable = tuple[ast.AST | str, tuple[Span, ...], int, str, Value]


@dataclass(slots=True, eq=False, repr=False)
class Trace:
    """One run: a script from its top, or a function with unknown arguments (`entry`).

    It is `complete` unless a limit cut it short. `reached` has the file of each function entered,
    and `bindings` the values of names and attributes where they were read or assigned. `steps` is
    the work that it took. For a method, `setup` is the run that built its object.
    """

    path: str
    entry: Span | None = None
    operations: list[Operation] = field(default_factory=list)
    conflicts: list[Conflict] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    reached: dict[ast.AST, str] = field(default_factory=dict)
    bindings: dict[str, list[tuple[ast.AST, Value]]] = field(default_factory=dict)
    complete: bool = True
    variables: list[Variable] = field(default_factory=list)
    steps: int = 0
    setup: Trace | None = None

    @property
    def is_script(self) -> bool:
        return self.entry is None
