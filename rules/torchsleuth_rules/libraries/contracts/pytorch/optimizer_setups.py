"""Finds lines that set an optimizer up wrongly, when it raises only later or elsewhere."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from torchsleuth.blame.site import Suspicion
from torchsleuth.engine.rule import Failure
from torchsleuth.findings import Edit, Fix
from torchsleuth.provenance.flow import Flow, Link
from torchsleuth.provenance.index import Index
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.huggingface.clues import clue
from torchsleuth_rules.support import arguments, edits, statements
from torchsleuth_rules.support.calls import calls_in, given_to, library_name, method_owner
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.places import (
    ancestors,
    child,
    in_same_function,
    mentions_of,
    parent,
    statement_at,
)
from torchsleuth_rules.support.suspicions import FAIR, RIVAL, SURE
from torchsleuth_rules.support.wording import code

_COLLECTING = ("parameters", "named_parameters")
_ONE_SHOT = (*_COLLECTING, "filter", "map", "chain", "from_iterable")
_WALKING = (ast.For, ast.comprehension, ast.GeneratorExp, ast.ListComp, ast.Call, ast.Starred)
_MOVES = ("Module.to", "Module.cuda")
_MOST_FEEDERS = 200


class Setup:
    """What the files of a failed run do with optimizers."""

    def __init__(self, failure: Failure, facts: Facts) -> None:
        self.facts = facts
        places = reversed(failure.stack)
        self.frames = [*filter(None, (statement_at(facts, place) for place in places))]
        self.index = Index(facts.files, {place.path for place in failure.stack})
        self._flow = Flow(self.index)

    @cached_property
    def constructors(self) -> list[Span]:
        """The calls that build an optimizer: those in the traceback, or else all of them."""
        built = dict.fromkeys(op.span for op in self.facts.operations("Optimizer.__init__"))
        calls = [call for frame in self.frames for call in calls_in(frame)]
        failing = [c for c in calls if c in built or _builds_optimizer(c)]
        return failing or list(built)

    @cached_property
    def parameters(self) -> list[Span]:
        """The expressions that the optimizers' parameters are made from, nearest first."""
        calls = (*self.constructors, *self.index.calls("add_param_group"))
        given = filter(None, (arguments.argument(call, "params", 0) for call in calls))
        return list(dict.fromkeys(span for start in given for span in self.feeders(start)))

    def feeders(self, start: Span, kinds: tuple[str, ...] = ()) -> list[Span]:
        """Returns `start` and the expressions that feed it, along links of `kinds` if given."""
        links, seen = [Link(start, (), "same")], {start}
        for link in islice(links, _MOST_FEEDERS):
            for further in self._flow.links(link.span, link.callers, None):
                if further.span not in seen and (not kinds or further.kind in kinds):
                    seen.add(further.span)
                    links.append(further)
        return [link.span for link in links]

    def loads(self) -> list[Span]:
        """Returns the `load_state_dict` calls of the optimizer that steps on the failing line."""
        seen = [op.span for op in self.facts.operations("Optimizer.load_state_dict")]
        steps = calls_in(next(iter(self.frames), None), "step")
        stepped = [part for call in steps for part in (*given_to(call), method_owner(call))]
        name = next((last_name(part.node) for part in stepped if part), None)
        owned = ((call, method_owner(call)) for call in self.index.calls("load_state_dict"))
        written = (call for call, owner in owned if owner and last_name(owner.node) == name)
        return list(dict.fromkeys(seen or written))


def _builds_optimizer(call: Span) -> bool:
    """Whether a call in the traceback builds an optimizer. Any `__init__` is taken to."""
    return library_name(call).startswith("torch.optim.") or last_name(call.node) == "__init__"


def state_left_behind(setup: Setup) -> Iterator[Suspicion]:
    """Finds optimizer state that stayed on the old device when the model moved.

    `load_state_dict` puts the state wherever the parameters are at that moment.
    """
    note = "puts the optimizer's state where the model is then, and it does not follow later"
    moves = [op.span for op in setup.facts.operations(*_MOVES)]
    for load in setup.loads():
        yield from clue(load, note, _reloading(load, moves[-1]) if moves else None)
    for built in setup.constructors:
        if last_name(built.node) == "Adagrad":
            yield from clue(
                built, "makes its state at once, where the model is then", strength=FAIR
            )


def _reloading(load: Span, move: Span) -> Fix | None:
    optimizer = method_owner(load)
    if optimizer is None:
        return None
    classes = ([n for n in ancestors(s) if isinstance(n, ast.ClassDef)] for s in (load, move))
    is_member = optimizer.text.startswith("self.") and next(classes) == next(classes)
    is_after = move.location.line > load.location.line
    if not (is_after if in_same_function(load, move) else is_member):
        return None
    reload = f"{optimizer.text}.load_state_dict({optimizer.text}.state_dict())"
    return edits.make_fix(
        "Bring the optimizer's state along once the model has moved",
        statements.insert_after(move, reload),
        assumption="the model stays on that device",
    )


def state_of_other_weights(setup: Setup) -> Iterator[Suspicion]:
    note = "pairs the saved state with the parameters by their order, and checks no shape"
    for load in setup.loads():
        yield from clue(load, note, strength=FAIR)


def other_groups(setup: Setup) -> Iterator[Suspicion]:
    """Finds code that can make the parameter groups differ from the saved ones."""
    for call in setup.index.calls("add_param_group"):
        yield from clue(call, "adds a group, which only one of the two optimizers has", strength=1)
    for test in _trainability_tests(setup):
        yield from clue(test, "what is frozen decides the groups, in each run anew", strength=1)
    for built in setup.constructors:
        yield from clue(built, "has to be given the groups that were saved", strength=RIVAL / 2)


def _trainability_tests(setup: Setup) -> list[Span]:
    parts = (child(span, node) for span in setup.parameters for node in _with_tests(span))
    reads = (p for p in parts if isinstance(getattr(p.node, "ctx", None), ast.Load))
    return list(dict.fromkeys(p for p in reads if last_name(p.node) == "requires_grad"))


def _with_tests(span: Span) -> Iterator[ast.AST]:
    """Yields the expression's nodes and, for an `append`, those of the conditions around it."""
    yield from ast.walk(span.node)
    for node in ancestors(span) if last_name(span.node) == "append" else ():
        yield from ast.walk(node.test) if isinstance(node, ast.If) else ()


def overlapping_groups(setup: Setup) -> Iterator[Suspicion]:
    calls = (span for span in setup.parameters if isinstance(span.node, ast.Call))
    owners = {
        c: o.text for c in calls if last_name(c.node) in _COLLECTING if (o := method_owner(c))
    }
    for call, owner in owners.items():
        inner = (other for other in owners.values() if other.startswith((f"{owner}.", f"{owner}[")))
        if (part := next(inner, None)) and isinstance(parent(call), ast.Dict | ast.keyword):
            yield from clue(call, f"holds the parameters of {code(part)} too")
            return
    filters = (span for span in setup.parameters if isinstance(span.node, ast.ListComp))
    for span in islice((*(f for f in filters if vars(f.node)["generators"][-1].ifs), *owners), 1):
        yield from clue(span, "feeds both", strength=1)
    for weight in setup.index.members("weight"):
        value = getattr(parent(weight), "value", None)
        if isinstance(value, ast.Attribute) and value.attr == "weight":
            yield from clue(weight, "makes two layers share a weight", strength=RIVAL)


def no_parameters(setup: Setup) -> Iterator[Suspicion]:
    """Finds why an optimizer got no parameters: an exhausted iterator, or all are frozen."""
    for start in (span for call in setup.constructors for span in given_to(call)[:1]):
        way = setup.feeders(start, ("same", "guess"))
        made = next(filter(_is_one_shot, way), None)
        if made and (user := next((use for name in way for use in _earlier_uses(name)), None)):
            fix = edits.make_fix(
                "Make it a list", edits.wrap(made, "list({})"), assumption="it is read twice"
            )
            note = f"can be walked only once, and {user.location.path}:{user.location.line} does"
            yield from clue(made, f"{note} that first", fix)
            return
    for flag in setup.index.members("requires_grad") if _trainability_tests(setup) else ():
        if getattr(getattr(parent(flag), "value", None), "value", None) is False:
            yield from clue(flag, "freezes parameters, and none is left to train", strength=1)


def _is_one_shot(span: Span) -> bool:
    is_call = isinstance(span.node, ast.Call) and last_name(span.node) in _ONE_SHOT
    return is_call or isinstance(span.node, ast.GeneratorExp)


def _earlier_uses(name: Span) -> Iterator[Span]:
    for mention in mentions_of(name) if isinstance(name.node, ast.Name) else ():
        user = parent(mention)
        is_walked = isinstance(user, _WALKING)
        is_walked &= last_name(user) not in ("isinstance", "type", "print")
        if is_walked and mention.location.line < name.location.line:
            yield mention


def not_tensors(setup: Setup) -> Iterator[Suspicion]:
    """Finds a list of layers or iterators where a list of parameters is needed."""
    for start in (span for call in setup.constructors for span in given_to(call)[:1]):
        for span in setup.feeders(start, ("same", "guess", "piece")):
            if isinstance(span.node, ast.List | ast.Tuple) and span.node.elts:
                items = [child(span, item) for item in span.node.elts]
                fix = edits.make_fix(
                    "Unpack the parameters into the list",
                    *(_unpacked(item) for item in items if last_name(item.node) == "parameters"),
                    assumption="they share their settings",
                )
                is_mended = any(last_name(item.node) == "parameters" for item in items)
                if not all(isinstance(item.node, ast.Dict) for item in items):
                    note = "has to hold the parameters themselves"
                    yield from clue(span, note, fix if is_mended else None, strength=1)
            elif last_name(span.node) == "append":
                given = (last_name(part.node) for part in given_to(span))
                if "parameters" in given:
                    fix = edits.make_fix(
                        "Extend the list",
                        arguments.rename_method(span, "extend"),
                        assumption="they share their settings",
                    )
                    yield from clue(span, "adds the iterator, and not what it gives", fix)


def _unpacked(item: Span) -> edits.Edits:
    return (Edit(item.location, f"*{item.text}"),)


def resumed_schedule(setup: Setup) -> Iterator[Suspicion]:
    """Blames the innermost code that chooses `last_epoch`, rather than passing it on."""
    calls = [call for frame in setup.frames for call in calls_in(frame)]
    built = [call for call in calls if last_name(call.node) not in ("__init__", "super")]
    given = [*filter(None, (arguments.argument(call, "last_epoch") for call in built))]
    way = (span for start in given for span in setup.feeders(start, ("same", "guess")))
    chosen = next((span for span in way if span.text != "last_epoch"), None)
    note = "has to be -1, unless the optimizer's saved state is loaded first"
    fix = None
    if chosen and 0 in map(literal_at, setup.feeders(chosen, ("same", "guess"))):
        fix = edits.make_fix(
            "Count from -1", edits.shift(chosen, -1), assumption="it is the number of steps done"
        )
    yield from clue(chosen or next(iter(given or built), None), note, fix, strength=FAIR)


def short_cycle(setup: Setup) -> Iterator[Suspicion]:
    for call in setup.index.calls("OneCycleLR"):
        yield from clue(call, "is told of fewer steps than the loop takes", strength=FAIR)


def sparse_gradients(setup: Setup) -> Iterator[Suspicion]:
    for keyword in setup.index.members("sparse"):
        call = parent(keyword)
        if call and "Embedding" in last_name(call) and keyword.text.endswith("True"):
            fix = edits.make_fix(
                "Use dense gradients",
                arguments.remove_argument(child(keyword, call), "sparse"),
                assumption="the table is small enough to be updated as a whole",
            )
            yield from clue(keyword, "gives sparse gradients", fix, strength=SURE)
    for built in setup.constructors:
        yield from clue(built, "takes only dense gradients", strength=RIVAL)


def dense_gradients(setup: Setup) -> Iterator[Suspicion]:
    for built in setup.index.calls("SparseAdam"):
        yield from clue(built, "takes only the weights of sparse embeddings", strength=FAIR)
