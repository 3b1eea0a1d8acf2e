"""Gymnasium, and Gym from 0.26: `reset` gives a pair, `step` five values, and `seed` is gone."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from itertools import islice

from torchsleuth.engine.rule import Failure
from torchsleuth.findings import Edit, Fix, Location, Related
from torchsleuth.provenance.flow import Flow, Link
from torchsleuth.provenance.index import Index
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.values import Sequence, Span, Text, Value
from torchsleuth_rules.libraries.contracts.contract import Contract, Fault
from torchsleuth_rules.support import edits
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import calls_in, given_to, method_owner
from torchsleuth_rules.support.dataflow import last_name, own_statements, parameters
from torchsleuth_rules.support.literals import set_literal
from torchsleuth_rules.support.places import (
    child,
    header,
    is_quoted,
    parent,
    raised_statement,
    scope_of,
    statement_of,
)
from torchsleuth_rules.support.statements import insert_after
from torchsleuth_rules.support.wording import code

_RESET, _STEP = "gymnasium.Env.reset", "gymnasium.Env.step"
_TAKE_ARRAYS = re.compile(
    r"torch\.(?:tensor|as_tensor|from_numpy|\w*Tensor)|python\.attribute"
    r"|numpy\.(?:array|asarray|reshape|expand_dims|atleast_2d)"
)
# These tasks assert that the action is in their action space, which a tensor never is.
_STRICT_TASKS = ("CartPole-", "MountainCar-", "LunarLander-")
# Errors that only `(observation, info)` gives: an empty second row, or a ragged pair.
_SURELY_THE_PAIR = r"sequence of length \d+ at dim \d \(got 0\)|shape was \((?:1, )?2,\) \+ inhomo"
_RAGGED = r"setting an array element with a sequence|expected sequence of length"
_MOST_FOLLOWED = 60


def _pairs_as_observations(facts: Facts) -> Iterator[Fault]:
    for trace in dict.fromkeys(reset.trace for reset in facts.operations(_RESET)):
        for operation in trace.operations:
            if _TAKE_ARRAYS.fullmatch(operation.name) and not operation.context.speculative:
                given = next(iter(operation.operands.values()), None)
                if given and (reset := reset_behind(given.value)):
                    yield _whole_pair(reset, operation.location)


def reset_behind(value: Value, depth: int = 2) -> Span | None:
    """Returns the `reset` call if `value` is the pair that it returned, or a list around it."""
    if not isinstance(value, Sequence):
        return None
    last = value.origins[-1] if value.origins else None
    if last and last.note == _RESET and value.kind == "tuple" and len(value.items) == 2:
        return last.span
    inner = (reset_behind(item, depth - 1) for item in value.items[:1] if depth)
    return next(filter(None, inner), None)


def _whole_pair(reset: Span, used: Location | None) -> Fault:
    first = edits.wrap(reset, "{}[0]")
    return Fault(
        f"{code(reset)} gives the pair `(observation, info)`, which is used as the observation",
        reset.location,
        (edits.make_fix("Take the observation", first, assumption="nothing needs the `info`"),),
        raised_at=used,
        related=(Related(used, "the pair is used here"),) if used else (),
    )


def _pair_in_run(failure: Failure) -> Iterator[Fault]:
    facts, statement = failure.facts, raised_statement(failure)
    if not (facts and statement and facts.files.mentions("gym")) or is_quoted(statement):
        return
    resets = [*filter(_is_whole_reset, _unchanged_sources(statement, failure, facts))]
    if not resets and re.search(_RAGGED, failure.incident.message):
        # The pair may have gone into a replay buffer among real observations.
        steps = (reset for reset in facts.operations(_RESET) if reset.trace.is_script)
        ran = (reset.span for reset in steps if reset.trace.path == failure.stack[0].path)
        resets = [*filter(_is_whole_reset, ran)]
    if not resets and re.search(_SURELY_THE_PAIR, failure.incident.message):
        files = filter(None, map(facts.syntax, dict.fromkeys(p.path for p in failure.stack)))
        resets = [c for f in files for c in calls_in(f.span(f.tree), "reset") if _is_whole_reset(c)]
    yield from (_whole_pair(reset, failure.site) for reset in resets)


def _unchanged_sources(statement: Span, failure: Failure, facts: Facts) -> Iterator[Span]:
    """Yields what the statement reads, followed back through assignments and arguments."""
    flow = Flow(Index(facts.files, [place.path for place in failure.stack]))
    parts = (child(statement, node) for node in ast.walk(statement.node))
    found = [Link(part, (), "same") for part in parts if _is_read(part)]
    for link in islice(found, _MOST_FOLLOWED):
        yield link.span
        if isinstance(link.span.node, ast.Name | ast.Attribute):
            links = flow.links(link.span, link.callers, None)
            found += (one for one in links if one.kind in ("same", "guess") and one not in found)


def _is_read(span: Span) -> bool:
    return isinstance(span.node, ast.Call) or isinstance(getattr(span.node, "ctx", 0), ast.Load)


def _is_whole_reset(call: Span) -> bool:
    """Whether the call is a `reset` whose result is never unpacked or indexed."""
    around = parent(call)
    if last_name(call.node) != "reset" or not method_owner(call):
        return False
    if not isinstance(around, ast.Assign):
        return isinstance(around, ast.Call | ast.List | ast.Return)
    name = re.escape(ast.unparse(around.targets[0]))
    scope = ast.unparse(scope_of(call))
    is_split = re.search(rf"\b{name}\[0\]|, ?\w+ ?= ?{name}$", scope, re.MULTILINE)
    return not isinstance(around.targets[0], ast.Tuple | ast.List) and not is_split


def _unpackings(facts: Facts) -> Iterator[Fault]:
    steps = (step for step in facts.operations(_STEP) if not _is_for_older_releases(step))
    yield from filter(None, (_four_of_five(step.span, "or") for step in steps))


def _is_for_older_releases(step: Operation) -> bool:
    tests = (scope.span.text for scope in step.context.within("branch", "guard"))
    is_chosen = any(re.search(r"version|api|gym|legacy", test, re.I) for test in tests)
    return is_chosen or bool(step.context.within("try"))


def _makes_four_of_five(step: Span) -> bool:
    returned = (s.value for s in own_statements(step.node) if isinstance(s, ast.Return))
    takes_five = any(len(_names_for(call)) == 5 for call in calls_in(step, "step"))
    return takes_five and any(len(getattr(value, "elts", ())) == 4 for value in returned)


def _unpackings_in_wrappers(file: Syntax, facts: Facts) -> Iterator[Fault]:
    """Finds Gymnasium wrappers that unpack four values from `self.env.step`.

    Nothing is reported if the project has an adapter to the old API, as they may be wrapping it.
    """
    if any(_makes_four_of_five(method) for method, _ in _own_methods("step", facts)):
        return
    for cls in (node for node in file.statements() if isinstance(node, ast.ClassDef)):
        bases = [file.qualified_name(base) or "" for base in cls.bases]
        if any(re.fullmatch(r"gymnasium\.(?:core\.)?\w*Wrapper", base) for base in bases):
            steps = calls_in(file.span(cls), "step")
            inner = (call for call in steps if call.text.startswith("self.env.step("))
            yield from filter(None, (_four_of_five(call, "or") for call in inner))


def _names_for(call: Span) -> list[Span]:
    """Returns the targets that the call's result is unpacked into."""
    around = parent(call)
    target = around.targets[0] if isinstance(around, ast.Assign) else None
    nodes = target.elts if isinstance(target, ast.Tuple | ast.List) else []
    return [] if ast.Starred in map(type, nodes) else [child(call, node) for node in nodes]


def _four_of_five(step: Span, either: str, place: Location | None = None) -> Fault | None:
    """Reports a `step` unpacked into four names. `place` locates code quoted from a log."""
    names, statement = _names_for(step), statement_of(step)
    if len(names) != 4 or statement is None:
        return None
    message = (
        f"{code(step)} gives five values, not four: the end of an episode comes as `terminated` "
        "and `truncated`"
    )
    fixes = () if place else (_both_ends(names[2], either),)
    place = place or statement.location
    return Fault(message, place, fixes, raised_at=place, clue="too many")


def _both_ends(done: Span, either: str) -> Fix | None:
    """Sets `done` from `terminated` and `truncated`, so that timeouts still end an episode."""
    words = getattr(done.file, "words", ())
    if isinstance(done.node, ast.Name) and done.text == "_":
        return edits.make_fix("Take five values", [_edit(done, "_, _")], assumption="none is used")
    ends = [name + "_" * (name in words) for name in ("terminated", "truncated")]
    return edits.make_fix(
        f"Take both, and set {code(done)} from them",
        [_edit(done, ", ".join(ends))],
        insert_after(done, f"{done.text} = {f' {either} '.join(ends)}"),
        assumption="running out of time may count as the end, also in the value's target",
    )


def _edit(span: Span, text: str) -> Edit:
    return Edit(span.location, text)


def _unpacking_in_run(failure: Failure) -> Iterator[Fault]:
    """Explains an unpacking error: the environment's API is older or newer than its caller's."""
    statement, message, site = raised_statement(failure), failure.incident.message, failure.site
    is_own = all(frame.is_user for frame in failure.incident.frames[-1:])
    counts = [int(count) for count in re.findall(r"(?:expected|got) (\d+)", message[:200])]
    inner = [] if is_own else [frame.source for frame in failure.incident.frames[-1:]]
    calls = calls_in(statement, "step", "reset") if is_own else []
    calls = [call for call in calls if [len(_names_for(call))] == counts[:1]]
    method = next((m for m in ("step", "reset") if any(f".{m}(" in text for text in inner)), "")
    method = last_name(calls[0].node) if calls else method
    if calls and (fault := _four_of_five(calls[0], "|", site if is_quoted(calls[0]) else None)):
        yield from [fault] * (method == "step")
    elif counts[:1] == [{"step": 5, "reset": 2}.get(method)]:
        own = [*_old_results(method, failure.facts)] if failure.facts else []
        if not own and calls and site:
            message = (
                f"{code(calls[0])} gives what it did before Gym 0.26; install Gymnasium, or wrap "
                "an old environment with Shimmy"
            )
            own = [Fault(message, site)]
        yield from own


def _own_methods(name: str, facts: Facts) -> Iterator[tuple[Span, Span]]:
    """Yields (method, class) for each `name` method of the project's environments and wrappers."""
    for file in facts.files.mentioning([f"def {name}("]):
        for cls in (node for node in file.statements() if isinstance(node, ast.ClassDef)):
            if any((file.qualified_name(base) or "").startswith("gym") for base in cls.bases):
                methods = (node for node in cls.body if getattr(node, "name", "") == name)
                yield from ((file.span(method), file.span(cls)) for method in methods)


def _old_results(name: str, facts: Facts) -> Iterator[Fault]:
    for method, cls in _own_methods(name, facts):
        returns = (s for s in own_statements(method.node) if isinstance(s, ast.Return))
        for result in (child(method, s.value) for s in returns if s.value):
            items = result.node.elts if isinstance(result.node, ast.Tuple) else []
            if name == "step" and len(items) == 4:
                done = child(result, items[2])
                added = [_edit(done, f"{done.text}, False")]
                fix = edits.make_fix("Add `truncated`", added, assumption="it has no time limit")
                message = "`step` must return five values, with `terminated` and `truncated` apart"
                yield Fault(message, result.location, (fix,), owner=cls)
            elif name == "reset" and not items and last_name(result.node) != "reset":
                added = [_edit(result, f"{result.text}, {{}}")]
                fix = edits.make_fix(
                    "Add an empty `info`", added, assumption="it is an observation"
                )
                message = "`reset` must return the pair `(observation, info)`"
                yield Fault(message, result.location, (fix,), owner=cls)


def _unseeded_resets(failure: Failure) -> Iterator[Fault]:
    for method, cls in _own_methods("reset", failure.facts) if failure.facts else ():
        signature: ast.arguments = vars(method.node)["args"]
        own = parameters(method.node)
        if missing := [] if signature.kwarg else [n for n in ("seed", "options") if n not in own]:
            last = child(method, [*signature.args, *signature.defaults][-1])
            more = "".join(f", {name}=None" for name in missing)
            fix = edits.make_fix(
                f"Take {' and '.join(map(code, missing))}",
                [_edit(last, last.text + more)],
                assumption="you then pass the seed to `super().reset`, for repeatable episodes",
            )
            message = "`reset` is passed `seed` and `options` by keyword, and does not take them"
            yield Fault(message, header(method), (fix,), owner=cls)


def _seedings(facts: Facts) -> Iterator[Fault]:
    for call in facts.operations("?.seed"):
        is_plain = call.context.sure and not call.context.within("try")
        # Skip Atari environments: they still have `seed`, and Gym's wrappers forward it.
        if is_plain and call.layer and "<observation>" in call.layer.attributes:
            yield _seeding(call.span)


def _seeding(call: Span) -> Fault:
    owner, given = method_owner(call), given_to(call)
    fix = None
    if owner and len(given) == 1 and isinstance(parent(call), ast.Expr):
        reset = edits.replace(call, f"{owner.text}.reset(seed={given[0].text})")
        fix = edits.make_fix("Seed it with `reset`", reset, assumption="no episode is under way")
    message = "an environment has no `seed` since Gym 0.26; pass `seed=` to its first `reset`"
    return Fault(message, call.location, (fix,), raised_at=call.location)


def _calls_in_run(failure: Failure, method: str) -> list[Span]:
    """Returns the failing statement's calls of `method`, if the project uses Gym.

    A statement that is only quoted in a log gives none.
    """
    statement = raised_statement(failure)
    uses_gym = failure.facts is not None and failure.facts.files.mentions("gym")
    return (
        calls_in(statement, method) if statement and uses_gym and not is_quoted(statement) else []
    )


def _retired_ids(failure: Failure) -> Iterator[Fault]:
    found = re.search(r"version (v\d+) for `?([\w/]+)`? is dep", failure.incident.message[:400])
    newer = re.search(r"use `?([\w/]+-v\d+)", failure.incident.message[:400])
    if found and newer and failure.facts:
        old, new = f"{found[2]}-{found[1]}", newer[1]
        for file in failure.facts.files.mentioning([old]):
            for node in file.nodes_mentioning({old}):
                if isinstance(node, ast.Constant) and node.value == old:
                    doubt = "its changes to the task do not matter to you"
                    newest = set_literal(file.span(node), new)
                    fix = edits.make_fix(f"Use `{new}`", newest, assumption=doubt)
                    yield Fault(
                        f"`{old}` has been replaced by `{new}`", file.location(node), (fix,)
                    )


def _tensor_actions(facts: Facts) -> Iterator[Fault]:
    for step in filter(_is_strict, facts.operations(_STEP)):
        action = step.tensor("action")
        if action and action.library == "torch" and not action.presumed:
            yield from _plain_action(step.span)


def _is_strict(step: Operation) -> bool:
    task = step.value("id")
    is_bare = step.layer is not None and "action_space" in step.layer.attributes
    return is_bare and isinstance(task, Text) and (task.value or "").startswith(_STRICT_TASKS)


def _plain_action(step: Span) -> Iterator[Fault]:
    if action := argument(step, "action", 0):
        number = edits.append_call(action, "item()")
        fix = edits.make_fix("Pass the number", number, assumption="it holds one whole number")
        message = (
            f"{code(action)} is a tensor or an array, and the environment takes a plain number"
        )
        yield Fault(message, action.location, (fix,), raised_at=step.location)


CONTRACTS = (
    Contract(
        "removed-api",
        (
            r"expected sequence of length \d+ at dim \d|setting an array element with a sequence",
            r"expected np\.ndarray \(got tuple\)|.tuple. object has no attribute",
            r"tuple indices must be integers|unhashable type: .(?:dict|numpy\.ndarray)",
            r"only integers, slices|Could not infer dtype of dict|must be Tensor, not tuple",
            r"unsupported operand type\(s\) for .{1,4}: .tuple|real number, not .?dict",
        ),
        in_traces=_pairs_as_observations,
        in_run=_pair_in_run,
    ),
    Contract(
        "removed-api",
        (r"object has no attribute .seed\b",),
        in_traces=_seedings,
        in_run=lambda failure: map(_seeding, _calls_in_run(failure, "seed")),
    ),
    Contract(
        "removed-api",
        (r"reset\(\) got an unexpected keyword argument .(?:seed|options)",),
        in_run=_unseeded_resets,
    ),
    Contract(
        "removed-api",
        (r"Environment version v\d+ for \S+ is deprecated",),
        in_run=_retired_ids,
        advice="Use the version of the environment that the error names.",
    ),
    Contract(
        "item-count-mismatch",
        (r"(?:too many|not enough) values to unpack \(expected [245]\b",),
        ("self.env.step(",),
        _unpackings_in_wrappers,
        _unpackings,
        _unpacking_in_run,
    ),
    Contract(
        "invalid-argument",
        (r"\(<class .(?:torch\.Tensor|numpy\.ndarray).>\) invalid",),
        in_traces=_tensor_actions,
        in_run=lambda failure: (
            fault for step in _calls_in_run(failure, "step") for fault in _plain_action(step)
        ),
    ),
)
