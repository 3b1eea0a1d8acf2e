from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Measured, Rule
from torchsleuth.findings import Evidence, Finding, Fix, Location, Related, Severity
from torchsleuth.findings.phrases import counted
from torchsleuth.rehearsal.readings import Readings, Stack
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.feeding import load_fixes, saved_elsewhere
from torchsleuth_rules.feeding.checkpoints import Checkpoint, Gap, Loading
from torchsleuth_rules.feeding.tracing import Sources, place_of
from torchsleuth_rules.support import edits, statements
from torchsleuth_rules.support.calls import given_to, method_owner, plain_name
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.places import ancestors, child, mentions_of, parent, scope_of
from torchsleuth_rules.support.stacks import statements_on
from torchsleuth_rules.support.wording import code

FINE_TUNING = """
import torch
from torch import nn


def build(outputs=2):
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, outputs))


trained = build()
torch.save({saved}.state_dict(), "trained.pt")
model = build({outputs})
state = torch.load("trained.pt")
{loading}
is_loaded = model[0].weight.equal(trained[0].weight.cpu())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(4):
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
"""
_LOAD = "model.load_state_dict(state)"
_NEW_HEAD = 'model.load_state_dict({k: v for k, v in state.items() if k[0] == "0"}, strict=False)'
_LOADERS = ("load_state_dict", "load_from_checkpoint", "from_pretrained", "load_model")


def _program(loading: str, saved: str = "trained", outputs: int = 2) -> str:
    return FINE_TUNING.format(loading=loading, saved=saved, outputs=outputs)


class WeightsNotLoaded(Rule):
    """A checkpoint is read, but training starts from random weights.

    `strict=False` hides that its keys have a prefix, or lie one level down. A filter keeps nothing,
    or `state_dict().update` changes only a copy. The weights are initialised again after loading,
    the model is built again, or they go into another object than the one that trains. A stage may
    also be lost alone: to a new name, to a filter that matches too much, or by being replaced.

    A rehearsal samples the matrices that `torch.load`, safetensors' `load_file` and
    `from_pretrained` read, and looks for them in the model as training begins. A new head, a
    teacher, and a part that is left out on purpose are left alone.
    """

    name = "weights-not-loaded"
    advice = ("Print what `load_state_dict` returns: it lists the keys that were left out.",)
    examples = (
        Example(
            bad=_program("model.state_dict().update(state)"),
            fixed=_program(_LOAD),
            symptom="not is_loaded",
            near_misses=(_program(_NEW_HEAD, outputs=3),),
        ),
        Example(
            bad=_program("model.load_state_dict(state, strict=False)", "nn.DataParallel(trained)"),
            fixed=_program(_LOAD),
            symptom="not is_loaded",
            static=False,
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for operation in facts.operations("Module.state_dict"):
            if update := _update_of(operation.span):
                yield self.finding(
                    f"{code(operation.span)} is a new dictionary, so updating it loads nothing",
                    update.location,
                    fixes=[load_fixes.in_place_of_update(update)],
                )
        for load in facts.operations("Module.load_state_dict"):
            if saved := saved_elsewhere.misfit(load, facts):
                yield self.finding(
                    f"{saved.text}, so with `strict=False` nothing is loaded",
                    load.location,
                    related=[Related(saved.saving.location, "it is saved here")],
                    fixes=[load_fixes.with_fitting_keys(load.span, saved.group, saved.prefix, "")],
                )

    def measure(self, measured: Measured) -> Iterator[Finding]:
        # Where one rank loads, the others may get the weights from it.
        loading = measured.readings.first(Loading)
        for checkpoint in loading.checkpoints if loading else ():
            if checkpoint.is_redrawn:
                yield self._redrawn(checkpoint, Sources.of(measured))
            elif checkpoint.is_refused:
                yield self._refused(checkpoint, Sources.of(measured))
            elif checkpoint.is_unused and checkpoint.arrived:
                yield from self._elsewhere(checkpoint, Sources.of(measured))
            elif checkpoint.is_unused:
                yield self._never_given(checkpoint, Sources.of(measured))
            elif checkpoint.has_gap and checkpoint.gap:
                yield self._gap(checkpoint, checkpoint.gap, Sources.of(measured))

    def is_cleared(self, before: Readings, after: Readings) -> bool:
        counts = [
            sum(c.is_whole for c in loading.checkpoints)
            for loading in (before.first(Loading) or Loading(), after.first(Loading) or Loading())
        ]
        return counts[1] > counts[0]

    def _found(
        self,
        checkpoint: Checkpoint,
        cause: str,
        place: Location | None,
        fix: Fix | None = None,
        severity: Severity = "warning",
        *,
        missing: int = 0,
    ) -> Finding:
        count = counted(missing or checkpoint.total, "weight matrix", "weight matrices")
        seen = f"{count} of {checkpoint.title}" if checkpoint.total or missing else checkpoint.title
        seen = f"training began without {'' if missing or not checkpoint.total else 'the '}{seen}"
        notes = (
            (checkpoint.read, "it is read here"),
            (checkpoint.loaded, f"it is loaded into `{checkpoint.receiver}` here"),
            (checkpoint.redrawn, "random values are written here"),
        )
        related = {(s[-1].path, s[-1].line): Related(s[-1], note) for s, note in notes if s}
        related.pop((place.path, place.line) if place else ("", 0), None)
        return self.finding(
            f"{seen}: {cause}",
            place,
            severity=severity,
            related=related.values(),
            evidence=[Evidence("rehearsal", "the values were compared at the first backward pass")],
            fixes=[fix],
            advice=() if fix or checkpoint.arrived else self.advice,
        )

    def _redrawn(self, checkpoint: Checkpoint, sources: Sources) -> Finding:
        stack = _after_parting(checkpoint.redrawn, checkpoint.loaded)
        statement = sources.statement(stack)
        is_call = statement is not None and isinstance(statement.node, ast.Expr)
        is_whole = is_call and statement and not isinstance(parent(statement), ast.For | ast.If)
        return self._found(
            checkpoint,
            f"{code(statement) if statement else 'this'} initialises them again after loading",
            place_of(statement, stack),
            edits.make_fix(
                "Keep the loaded weights",
                statements.delete_statement(statement) if is_whole else (),
                assumption="any new layer can keep the weights that it was built with",
            ),
            missing=checkpoint.lost,
        )

    def _refused(self, checkpoint: Checkpoint, sources: Sources) -> Finding:
        call = sources.call(checkpoint.loaded, *_LOADERS)
        place, fix = place_of(call, checkpoint.loaded), None
        key, own_key = checkpoint.key, checkpoint.own_key
        cause = f"none of its keys is one of `{checkpoint.receiver}`'s"
        if not checkpoint.is_given:
            return self._filtered(checkpoint, sources)
        if checkpoint.group and key == own_key and not checkpoint.strays:
            cause = f"they lie under {code(checkpoint.group[-1])}, and the whole file is passed"
        elif key != own_key:
            cause = f"it has {code(key)} where `{checkpoint.receiver}` has {code(own_key)}"
        if call and last_name(call.node) == "load_state_dict" and key:
            group = () if checkpoint.strays else checkpoint.group
            fix = load_fixes.with_fitting_keys(call, group, *load_fixes.prefixes(key, own_key))
        missing = checkpoint.still_lacking if checkpoint.arrived or checkpoint.is_pretrained else 0
        return self._found(checkpoint, cause, place, fix, missing=missing)

    def _gap(self, checkpoint: Checkpoint, gap: Gap, sources: Sources) -> Finding:
        if gap.kind == "replaced":
            stack = _after_parting(gap.made, checkpoint.loaded)
            cause = f"{code(gap.own_key)} and others are built anew here, after they were loaded"
            place = place_of(sources.statement(stack), stack)
            return self._found(checkpoint, cause, place, missing=gap.count)
        call = sources.call(checkpoint.loaded, *_LOADERS)
        test = _filter_of(call, sources)
        cause = f"{code(gap.key)} and others between the loaded layers are left out"
        if gap.kind == "renamed":
            cause = f"it has {code(gap.key)} where `{checkpoint.receiver}` has {code(gap.own_key)}"
        place = place_of(test or call, checkpoint.loaded)
        return self._found(checkpoint, cause, place, missing=gap.count)

    def _filtered(self, checkpoint: Checkpoint, sources: Sources) -> Finding:
        call = sources.call(checkpoint.loaded, *_LOADERS)
        test = _filter_of(call, sources)
        cause = "this filter keeps none of them" if test else "none of them is passed here"
        if checkpoint.key != checkpoint.own_key:
            cause += f" ({code(checkpoint.key)} is {code(checkpoint.own_key)} in the model)"
        return self._found(checkpoint, cause, place_of(test or call, checkpoint.loaded))

    def _elsewhere(self, checkpoint: Checkpoint, sources: Sources) -> Iterator[Finding]:
        """Reports weights that were loaded into another object than the model that trains.

        Two receivers are exempt: a frozen teacher, which may be run later, and a model that does
        train, which may have been pruned first.
        """
        is_teacher = checkpoint.is_receiver_frozen and not checkpoint.is_receiver_following
        if is_teacher or checkpoint.is_receiver_trained:
            return
        call = sources.call(checkpoint.loaded, *_LOADERS)
        stack = _after_parting(checkpoint.built, checkpoint.loaded)
        built, load = sources.statement(stack), _after_parting(checkpoint.loaded, checkpoint.built)
        is_later = bool(stack and load) and (stack[-1].path, stack[-1].line) > (
            load[-1].path,
            load[-1].line,
        )
        is_made = call is not None and last_name(call.node) != "load_state_dict"
        if call and is_made and isinstance(parent(call), ast.Expr):
            cause = f"`{last_name(call.node)}` returns a new model, and that is thrown away"
            owner = plain_name(method_owner(call))
            is_variable = owner is not None and owner == checkpoint.model
            fix = edits.make_fix(
                "Keep the model that it returns",
                statements.replace_statement(call, f"{owner} = {call.text}") if is_variable else (),
                assumption="no optimizer has the old model's weights yet",
            )
            yield self._found(checkpoint, cause, call.location, fix)
        elif built and is_later:
            cause = f"`{checkpoint.model}` is built anew here, after they were loaded"
            yield self._found(checkpoint, cause, built.location)
        else:
            cause = f"they went into `{checkpoint.receiver}`, but `{checkpoint.model}` is trained"
            yield self._found(checkpoint, cause, place_of(call, checkpoint.loaded))

    def _never_given(self, checkpoint: Checkpoint, sources: Sources) -> Finding:
        if checkpoint.loaded:
            return self._filtered(checkpoint, sources)
        read = sources.call(checkpoint.read, "load", "load_file")
        code_after = [
            span
            for statement in statements_on(sources.facts, checkpoint.read)
            for span in sources.run_by(child(statement, scope_of(statement)))
        ]
        for call in (span for span in code_after if last_name(span.node) == "state_dict"):
            if update := _update_of(call):
                cause = f"{code(call)} is a new dictionary, so updating it loads nothing"
                return self._found(
                    checkpoint, cause, update.location, load_fixes.in_place_of_update(update)
                )
        copies = [span for span in code_after if _is_copy(span.node)]
        is_renamed = checkpoint.key != checkpoint.own_key
        # The weights may have been converted while loading, or the file read for something else.
        is_sure = is_renamed if copies else checkpoint.is_resumed or _is_taken(read, checkpoint)
        cause = f"it is read here, but its values never reach `{checkpoint.model}`"
        if is_renamed:
            cause += f" ({code(checkpoint.key)} is {code(checkpoint.own_key)} there)"
        place = place_of(read, checkpoint.read)
        return self._found(checkpoint, cause, place, severity="warning" if is_sure else "hint")


def _filter_of(load: Span | None, sources: Sources) -> Span | None:
    making = sources.behind(given_to(load)[:1])
    tests = (s for s in making if isinstance(s.node, ast.DictComp) and s.node.generators[0].ifs)
    return next(tests, None)


def _after_parting(stack: Stack, other: Stack) -> Stack:
    """Cuts `stack` after the first frame in which it differs from `other`."""
    pairs = zip(stack, other, strict=False)
    shared = next((at for at, (a, b) in enumerate(pairs) if a != b), min(len(stack), len(other)))
    return stack[: shared + 1]


def _is_copy(node: ast.AST) -> bool:
    is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
    return last_name(node) in ("copy_", "Parameter") or (is_stored and last_name(node) == "data")


def _is_taken(read: Span | None, checkpoint: Checkpoint) -> bool:
    """Whether the program takes the weights out of what it has read, and not only other entries."""
    statement = parent(read) if read else None
    is_named = read and isinstance(statement, ast.Assign)
    uses = mentions_of(child(read, vars(statement)["targets"][0])) if read and is_named else [read]
    for use in filter(None, uses):
        match parent(use):
            case ast.Subscript(_, ast.Constant(key)) if checkpoint.group[:1] != (key,):
                continue
            case ast.Assign(targets) if use.node in targets and not checkpoint.group:
                return True
            case ast.Assign(targets) if use.node in targets:
                continue
            case ast.Attribute(_, "get" | "keys"):
                continue
        return True
    return False


def _update_of(call: Span) -> Span | None:
    """Finds the statement `call.update(x)` or `call[key] = x`."""
    match ancestors(call)[:3] if isinstance(call.node, ast.Call) else []:
        case [ast.Attribute(_, "update"), ast.Call() as update, ast.Expr()]:
            return child(call, update)
        case [ast.Subscript(owner, _, ast.Store()), ast.Assign() as update, *_]:
            return child(call, update) if owner is call.node else None
    return None
