"""Says whether leaving turns out can have caused a failure, from the error and the source.

A skipped turn can have done three things that the others did not: more of the same, a branch that
only a trained model takes, and the learning itself.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from torchsleuth.logs import Frame
from torchsleuth.rehearsal.course import Block, Course
from torchsleuth.replay.records import FailureRecord

_MISSING = re.compile(
    r"^(?:NameError|UnboundLocalError|KeyError|AttributeError|StopIteration)|\bNone(?:Type)?\b"
)
_NO_FILE = re.compile(
    r"FileNotFoundError|No such file|not exist|no file named|not found|Incorrect path|local folder",
    re.IGNORECASE,
)
_EMPTY = re.compile(
    r"^(?:ZeroDivisionError|StopIteration)|empty|size 0|index out of range|at least one"
    r"|0 samples?\b|numel\(\) == 0|zero-size"
)
_AMOUNT = re.compile(
    r"^(?!TypeError)(?:\w*(?:Value|Index|Assertion|Statistics)Error|.*: .*\b\d+\b)"
)
_NEVER = re.compile(
    r"same device|out of memory|can't convert|^(?:ImportError|ModuleNotFoundError|Collective)"
)
_NON_FINITE = re.compile(r"\b(?:nan|inf|infinity)\b|is_?(?:nan|inf|finite)", re.IGNORECASE)
_FORM = re.compile(r"\.(?:shape|size\(|dim\(|ndim|dtype|device|is_cuda|training)|isinstance\(")
_REFUSAL = re.compile(r"(?:^|:\s*)(?:assert|raise)\b|\bexit\(")
_WRITES = re.compile(r"save|dump|write|^open$|checkpoint|copy|mkdir|makedirs|^to_|export|link")
_READS_BACK = re.compile(r"glob|listdir|iterdir|scandir|^read|loadtxt")
_IN_MODEL = re.compile(
    r"torch[\\/](?:nn[\\/]modules[\\/]module|autograd[\\/]|utils[\\/]data[\\/]_)"
)
_IN_LOSS = re.compile(r"torch[\\/]nn[\\/]modules[\\/]loss|torchmetrics")
_TOO_FEW_CLASSES = re.compile(r"^ValueError: .*(?:\bclass|\blabels\b|n_clusters|n_splits)")
_ORDERS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_BLOW_UP = 10
_DEEPEST_SLICE = 4


class Suspicion:
    """Weighs whether the shortening caused one failure.

    `read` gives a file's text. `passed_over` are statements whose errors were ignored.
    """

    def __init__(
        self,
        failure: FailureRecord,
        course: Course,
        losses: Sequence[tuple[int, float]],
        read: Callable[[str], str],
        passed_over: Sequence[Block] = (),
    ) -> None:
        self._failure, self._course, self._losses, self._read = failure, course, losses, read
        self._incident, self._passed_over = failure.incident, passed_over
        name = self._incident.exception.rpartition(".")[2]
        self._error = f"{name}: {self._incident.message}"
        self._cuts = course.cut_before(failure)
        self._trees: dict[str, ast.AST] = {}

    @property
    def is_possible(self) -> bool:
        """False for a failure that no cut can cause."""
        if not (self._cuts or self._passed_over) or _NEVER.search(self._error):
            return False
        if self.reason:
            return True
        return not self._is_of_one_batch and (self._is_about_values or self.is_about_amounts)

    @property
    def _is_of_one_batch(self) -> bool:
        """Whether it failed inside a model or loader, where the number of batches is irrelevant."""
        inside = [site for site, _, _ in self._failure.position]
        if any(not loop.trains and loop.site in inside for loop in self._cuts):
            # As in generation, a turn may be given what the turns before it made.
            return False
        paths = [frame.path for frame in self._incident.frames]
        return any(map(_IN_MODEL.search, paths)) and not any(map(_IN_LOSS.search, paths))

    @property
    def is_about_amounts(self) -> bool:
        """Whether the error is about an amount. If a cut caused it, other cuts change it."""
        if self._failure.is_non_finite_loss:
            return False
        has_number = re.search(r"\d", self._incident.message.rpartition("/torch/")[2])
        is_numbered = has_number and (_NO_FILE.search(self._error) or "KeyError" in self._error)
        return bool(is_numbered or _AMOUNT.search(self._error) or _EMPTY.search(self._error))

    @property
    def sees_other_turns(self) -> bool:
        """Whether the failing code can depend on other turns.

        False within a training step that uses no container which the cuts left short.
        """
        inside = [site for site, _, _ in self._failure.position[-1:]]
        is_in_step = any(loop.trains and loop.site in inside for loop in self._course.loops)
        is_short = any(self._needed.intersection(loop.unfilled) for loop in self._cuts)
        return is_short or not is_in_step or len(self._cuts) > sum(c.trains for c in self._cuts)

    @cached_property
    def reason(self) -> str | None:
        """The evidence that points at a cut, as a clause."""
        if not (self._cuts or self._passed_over) or _NEVER.search(self._error):
            return None
        if self._is_about_values:
            return self._unsound_values()
        if self._is_judgement:
            return "it checks a result of the whole training"
        if place := self._unreached_provider():
            return f"{place}, which it may need, did not run"
        return self._shortfall() if self.is_about_amounts and not self._is_of_one_batch else None

    @property
    def _is_about_values(self) -> bool:
        guard = self._guard and ast.unparse(self._guard)
        return bool(_NON_FINITE.search(f"{self._incident.message[:300]} {guard}"))

    def _unsound_values(self) -> str | None:
        step = self._failure.step
        sizes = [(at, abs(loss)) for at, loss in self._losses if at <= step and loss - loss == 0]
        cut = min((loop.first_cut or 0 for loop in self._cuts), default=0)
        early = max((size for at, size in sizes if at < cut), default=None)
        if early is not None and sizes[-1][1] > _BLOW_UP * early:
            return "the loss blew up once the schedule had jumped ahead"
        has_gaps = any(not loop.trains for loop in self._cuts) and any(
            re.search(r"\bempty(?:_like)?\(", self._read(frame.path)) for frame in self._own_frames
        )
        return "skipped turns may have left a buffer unwritten" if has_gaps else None

    @cached_property
    def _guard(self) -> ast.expr | None:
        """The condition on which the program itself gave up."""
        site = self._failure.site
        if site is None or site != self._incident.frames[-1] or not _REFUSAL.search(site.source):
            return None
        checks = self._around(site, (ast.Assert, ast.If))
        return getattr(checks[-1], "test", None) if checks else None

    @property
    def _is_judgement(self) -> bool:
        if self._guard is None:
            return False
        text = ast.unparse(self._guard)
        is_of_batch = "len(" in text and len(self._failure.position) > 1
        is_of_settings = re.search(r"""(?:==|!=| in) [\[({]?['"]|['"] (?:not )?in """, text)
        is_in_model = any(_IN_MODEL.search(frame.path) for frame in self._incident.frames)
        return not (_FORM.search(text) or is_of_batch or is_of_settings or is_in_model)

    def _unreached_provider(self) -> str | None:
        is_file = bool(_NO_FILE.search(self._error))
        quoted = re.findall(r"'([^']+)'", self._incident.message)
        if not (is_file or _MISSING.search(self._error) or _EMPTY.search(self._error)):
            return None
        is_named = re.match(r"\w*(?:Name|Local|Key|Attribute)Error", self._error)
        needed = set(quoted[-1:]) if is_named and "NoneType" not in self._error else self._needed
        for block in (*self._passed_over, *self._course.unreached):
            nodes = [
                node
                for node in ast.walk(self._tree(block.path))
                if block.first <= getattr(node, "lineno", 0) <= block.last
            ]
            given = _given(nodes) - self._private_names(block)
            if _writes(nodes, self._incident.message) if is_file else given & needed:
                return f"{block.path}:{block.first}"
        return None

    def _private_names(self, block: Block) -> set[str]:
        """Returns the local names of the block's function, unless the failure is inside it."""
        for scope in self._around(Frame(block.path, block.first, ""), (ast.FunctionDef,))[-1:]:
            nodes = list(ast.walk(scope))
            is_shared = any(isinstance(node, ast.Global | ast.Nonlocal) for node in nodes)
            running = (self._around(frame, (ast.FunctionDef,)) for frame in self._own_frames)
            if not is_shared and not any(scope in scopes for scopes in running):
                own = {n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
                return own.difference(*(_names(n) for n in nodes if isinstance(n, ast.Return)))
        return set()

    def _shortfall(self) -> str | None:
        if _TOO_FEW_CLASSES.search(self._error) and any(not loop.trains for loop in self._cuts):
            return "the batches that ran may not hold every class"
        # A number in the message is better evidence, as a rerun with other cuts can test it.
        is_telling = re.search(r"[1-9]", self._incident.message) or "KeyError" in self._error
        unfilled = {name for loop in self._cuts for name in loop.unfilled} & self._needed
        if unfilled and not is_telling:
            return f"`{min(unfilled)}` lacks what the skipped turns would have added"
        if not _EMPTY.search(self._error):
            return None
        if any(map(_READS_BACK.search, self._needed)):
            return "it reads back what the skipped turns would have written"
        compares = (node for part in self._slice for node in ast.walk(part))
        kinds = (*_ORDERS, ast.Eq) if "ZeroDivision" in self._error else _ORDERS
        if any(isinstance(node, kinds) for node in compares):
            return "it may need predictions that only a trained model makes"
        return None

    @property
    def _own_frames(self) -> list[Frame]:
        return [frame for frame in self._incident.frames if frame.is_user]

    @cached_property
    def _needed(self) -> set[str]:
        return {name for part in self._slice for name in _names(part)} - {"self"}

    @cached_property
    def _slice(self) -> list[ast.AST]:
        """The failing statements, and those in their functions from which they take values."""
        found: list[ast.AST] = []
        for frame in self._own_frames[-2:]:
            scopes = [self._tree(frame.path), *self._around(frame, (ast.FunctionDef,))]
            parts = [_head(node) for node in self._around(frame, (ast.stmt,))[-1:]]
            if "ZeroDivision" in self._error and frame is self._own_frames[-1]:
                parts = [divisor for part in parts for divisor in _divisors(part)] or parts
            elif frame is self._own_frames[-1] and self._guard:
                parts = [self._guard]
            sources = list(_simple_statements(scopes[-1]))
            for _ in range(_DEEPEST_SLICE):
                names = {name for part in parts for name in _names(part)} - {"self"}
                for statement, guards in sources:
                    if _given(list(ast.walk(statement))) & names:
                        # What is appended does not decide how many there are.
                        own = [] if isinstance(statement, ast.Expr) else [statement]
                        parts += [part for part in (*own, *guards) if part not in parts]
            found += parts
        return found

    def _around(self, frame: Frame, kinds: tuple[type[ast.stmt], ...]) -> list[ast.stmt]:
        """Returns the statements of these kinds that enclose the frame, outermost first."""
        return [
            node
            for node in ast.walk(self._tree(frame.path))
            if isinstance(node, kinds) and node.lineno <= frame.line <= (node.end_lineno or 0)
        ]

    def _tree(self, path: str) -> ast.AST:
        if path not in self._trees:
            try:
                self._trees[path] = ast.parse(self._read(path))
            except (SyntaxError, ValueError):
                self._trees[path] = ast.Module([], [])
        return self._trees[path]


def _head(statement: ast.stmt) -> ast.AST:
    if isinstance(statement, ast.With):
        return statement.items[0]
    return getattr(statement, "test", None) or getattr(statement, "iter", statement)


def _divisors(tree: ast.AST) -> Iterator[ast.AST]:
    for node in ast.walk(tree):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod):
            yield node.right


def _simple_statements(
    scope: ast.AST, guards: tuple[ast.AST, ...] = ()
) -> Iterator[tuple[ast.stmt, tuple[ast.AST, ...]]]:
    """Yields each simple statement with the innermost condition under which it runs."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.stmt) and not hasattr(node, "body"):
            yield node, guards
        elif not isinstance(node, ast.FunctionDef | ast.ClassDef | ast.expr):
            yield from _simple_statements(node, (node.test,) if isinstance(node, ast.If) else ())


def _names(node: ast.AST) -> set[str]:
    return {name for part in ast.walk(node) if (name := _name(part))}


def _name(node: ast.AST) -> str:
    while isinstance(node, ast.Subscript):
        node = node.value
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _given(nodes: list[ast.AST]) -> set[str]:
    """Returns the names and keys that these nodes assign or add to."""
    found = set()
    for node in nodes:
        if isinstance(getattr(node, "ctx", None), ast.Store):
            found |= {_name(node), str(getattr(getattr(node, "slice", None), "value", ""))}
        elif isinstance(node, ast.Attribute) and node.attr in ("append", "extend", "add", "update"):
            found.add(_name(node.value))
    return found - {""}


def _writes(nodes: list[ast.AST], message: str) -> bool:
    """Whether these nodes may write the file that the message says is missing."""
    if not any(isinstance(node, ast.Call) and _WRITES.search(_name(node.func)) for node in nodes):
        return False
    texts = [n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)]
    files = [text for text in texts if re.fullmatch(r"[\w./-]*\w\.[a-z]\w{1,10}", text)]
    return not files or any(file.rpartition("/")[2] in message for file in files)
