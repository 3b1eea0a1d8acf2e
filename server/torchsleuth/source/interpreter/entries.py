"""The entry points of a file: the script, and each function that nothing else reaches."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Set

from torchsleuth.findings import Problem
from torchsleuth.source import library, ops  # noqa: F401 - importing them registers the models
from torchsleuth.source.interpreter import definitions, forgetting, imports, instances, module_tree
from torchsleuth.source.interpreter.budget import OutOfBudgetError, SeenEnoughError
from torchsleuth.source.interpreter.effects import assigned_attributes
from torchsleuth.source.interpreter.frames import Arguments, Frame, Module
from torchsleuth.source.interpreter.functions import report_failure
from torchsleuth.source.interpreter.heap import force
from torchsleuth.source.interpreter.machine import Machine
from torchsleuth.source.outline import bound_names
from torchsleuth.source.syntax import DEFINITIONS, FUNCTIONS, inner_statements
from torchsleuth.source.trace import Conflict, Context, Operand, Trace
from torchsleuth.source.values import Class, Constant, Function, Instance, Number, Unknown, Value
from torchsleuth.source.workspace import Reader

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef

Enough = Callable[[Conflict], bool] | None


def run_script(reader: Reader, path: str, is_enough: Enough = None) -> Trace:
    machine = Machine(reader, path, is_script=True)
    machine.is_enough = is_enough
    module = imports.load_module(machine, path, is_main=True)
    body = module.outline.syntax.tree.body

    def run() -> None:
        for statement in body:
            # A notebook goes on after a cell that fails.
            if not machine.execute([statement]) and not path.endswith(".ipynb"):
                return

    return _traced(machine, module, None, run)


def run_functions(
    reader: Reader, path: str, covered: Set[ast.AST], is_enough: Enough = None
) -> list[Trace]:
    """Analyses with unknown arguments each function of the file that is not `covered`."""
    machine = Machine(reader, path, is_script=False)
    machine.is_enough = is_enough
    return _Standalone(machine, path, covered).run()


def _traced(
    machine: Machine, module: Module, entry: ast.AST | None, action: Callable[[], object]
) -> Trace:
    span = module.frame.file.span(entry) if entry else None
    trace = machine.trace = Trace(module.path, span)
    machine.frame, machine.context, machine.active = module.frame, Context(), []
    machine.attempts = machine.conflicts_seen = 0
    machine.budget.begin()
    line, spent = getattr(entry, "lineno", 1), machine.budget.spent
    try:
        action()
    except SeenEnoughError:
        trace.complete = False
    except OutOfBudgetError:
        trace.complete = False
        trace.problems.append(Problem("too much work to follow to its end", module.path, line))
    except Exception as error:  # A bug in a model must cost no more than this entry point.
        report_failure(machine, module.path, line, error)
    trace.steps = machine.budget.spent - spent
    return trace


def definitions_in(block: list[ast.stmt]) -> Iterator[Definition]:
    """Yields the definitions of one scope, including those inside branches and loops."""
    for statement in block:
        if isinstance(statement, DEFINITIONS):
            yield statement
        else:
            yield from definitions_in(inner_statements(statement))


class _Standalone:
    def __init__(self, machine: Machine, path: str, covered: Set[ast.AST]) -> None:
        self._machine = machine
        self._module = imports.load_module(self._machine, path)
        self._covered = set(covered)
        self._traces: list[Trace] = []

    def run(self) -> list[Trace]:
        self._scope(self._module.outline.syntax.tree.body, self._module.frame)
        return self._traces

    def _scope(self, block: list[ast.stmt], frame: Frame) -> None:
        found = list(definitions_in(block))
        for node in self._callers_first(found):
            if isinstance(node, ast.ClassDef):
                self._class(node, frame)
            else:
                self._function(node, frame, None, None)

    def _callers_first(self, nodes: list[Definition]) -> list[Definition]:
        """Sorts `forward` and uncalled definitions first, and each group from the bottom up."""
        text = self._module.outline.syntax.text
        return sorted(
            nodes,
            key=lambda node: (
                node.name != "forward" and text.count(f"{node.name}(") > 1,
                -node.lineno,
            ),
        )

    def _trace(self, node: ast.AST, action: Callable[[], object]) -> None:
        trace = _traced(self._machine, self._module, node, action)
        self._covered.update(trace.reached)
        if trace.operations or trace.problems or trace.bindings:
            self._traces.append(trace)

    def _function(
        self,
        node: ast.FunctionDef | ast.AsyncFunctionDef,
        frame: Frame,
        owner: Class | None,
        instance: Value | None,
    ) -> None:
        machine, span = self._machine, frame.file.span(node)

        def run() -> None:
            plain = definitions.plain_function(machine, node, frame, owner)
            arguments = Arguments(span, more_keywords=True)
            if owner is not None and plain.binding != "staticmethod":
                receiver = owner if plain.binding == "classmethod" else instance or Unknown()
                arguments.positional.append(Operand(receiver, span))
            if node.args.vararg:
                arguments.more_positional = Unknown()
            force(machine.call(definitions.decorated(machine, plain, follow=False), arguments))

        if node not in self._covered:
            mark = len(machine.trail)
            self._trace(node, run)
            machine.undo(mark)
        if self._has_inner_definitions(node):
            self._scope(node.body, _unknown_closure(node, frame))

    def _has_inner_definitions(self, node: ast.stmt) -> bool:
        lines = self._module.outline.syntax.lines[node.lineno : node.end_lineno]
        text = "".join(lines)
        return "def " in text or "class " in text

    def _class(self, node: ast.ClassDef, frame: Frame) -> None:
        machine = self._machine
        members = list(definitions_in(node.body))
        methods = [member for member in members if isinstance(member, FUNCTIONS)]
        built: list[Value] = []

        def build() -> None:
            machine.frame = frame
            is_global = self._module.outline.declarations.get(node.name) is node
            cls = imports.global_name(machine, self._module, node.name) if is_global else None
            built.append(cls or definitions.define(machine, node))
            if type(built[0]) is Class:
                arguments = Arguments(frame.file.span(start), [], {}, Unknown(), True)
                built.append(instances.instantiate(machine, built[0], arguments))
                if type(built[1]) is Instance:
                    built[1].span = frame.file.span(node)
                    _age(machine, built[0], built[1])

        start = next((method for method in methods if method.name == "__init__"), node)
        if any(method not in self._covered for method in methods):
            was_covered, count = start in self._covered, len(self._traces)
            self._trace(start, build)
            if was_covered and len(self._traces) > count and not self._traces[-1].problems:
                self._traces.pop()
        owner = built[0] if built and type(built[0]) is Class else None
        setup, first = machine.trace, len(self._traces)
        for member in self._callers_first(members):
            if isinstance(member, ast.ClassDef):
                self._class(member, frame)
            else:
                self._function(member, frame, owner, built[1] if len(built) > 1 else None)
        for trace in self._traces[first:] if built else ():
            trace.setup = trace.setup or setup


def _unknown_closure(node: ast.FunctionDef | ast.AsyncFunctionDef, parent: Frame) -> Frame:
    """A scope in which everything that the function binds, other than by import, is unknown."""
    frame = Frame(parent.module, parent.file, parent)
    names = [argument.arg for argument in ast.walk(node.args) if isinstance(argument, ast.arg)]
    names += [name for part in parent.file.statements(node) for name in bound_names(part)]
    frame.variables.update({name: Unknown(name) for name in names})
    return frame


def _age(machine: Machine, cls: Class, instance: Instance) -> None:
    """Makes a new object stand for one that other code has been using for a while."""
    changed: set[str] = set()
    for ancestor in cls.order:
        for name, member in ancestor.attributes.items():
            member = force(member)
            if type(member) is Function and name != "__init__":
                if member.node not in machine.trace.reached or name.startswith("reset"):
                    changed |= assigned_attributes(member)
            elif _is_placeholder(member) and name not in instance.attributes:
                changed.add(name)
    changed.update(name for name, value in instance.attributes.items() if _is_placeholder(value))
    forgetting.forget_attributes(machine, instance, frozenset(changed))
    held = [value for value in instance.attributes.values() if type(value) is Instance]
    for value in [instance] if instance.is_module else held:
        if value.is_module:
            module_tree.forget_placement(machine, value)
    for value in held:
        if not value.is_module and value is not instance:
            forgetting.forget(machine, value)


def _is_placeholder(value: Value) -> bool:
    """Whether the value is None, 0, -1 or a flag, which a subclass or owner may replace."""
    is_flag = type(value) is Number and (value.kind == "bool" or value.constant in (0, -1))
    return is_flag or type(value) is Constant
