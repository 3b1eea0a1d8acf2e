"""Reads the layout of a checkpoint from the other script of the project that writes it."""

from __future__ import annotations

import ast
from pathlib import PurePosixPath
from typing import NamedTuple

from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Mapping, Span
from torchsleuth_rules.feeding.tracing import Sources
from torchsleuth_rules.support.calls import given_to, library_name, method_owner
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.literals import entries_of
from torchsleuth_rules.support.places import ancestors, child, mentions_of, parent

_PREFIXES = {"DataParallel": "module.", "DistributedDataParallel": "module."}
_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".tar")


class Misfit(NamedTuple):
    """A saved layout whose weights are nested under `group`, with names starting `prefix`."""

    saving: Span
    group: tuple[str, ...]
    prefix: str

    @property
    def text(self) -> str:
        if self.group:
            return f"the weights lie under `{self.group[0]}`"
        return f"the checkpoint's keys start with `{self.prefix}`, and the model's do not"


def misfit(load: Operation, facts: Facts) -> Misfit | None:
    """Compares a `strict=False` load of an unchanged file with the one `torch.save` of it."""
    strict, state, own = load.number("strict"), load.operand("state_dict"), load.value("own")
    if not (strict and strict.constant == 0 and state and isinstance(own, Mapping) and own.entries):
        return None
    if isinstance(state.value, Mapping):
        return None
    read, key = _reading(state.span)
    saving = read and _saving(read, load, facts)
    if saving is None:
        return None
    saved = follow(given_to(saving)[0])[-1]
    if isinstance(saved.node, ast.Dict):
        entries = entries_of(saved)
        if key is None:
            weights = (str(k) for k, v in entries.items() if last_name(v.node) == "state_dict")
            group = next(weights, None)
            return Misfit(saving, (group,), "") if group else None
        saved = follow(entries.get(key, saved))[-1]
    model = method_owner(saved) if last_name(saved.node) == "state_dict" else None
    wrapping = follow(model)[-1] if model else None
    prefix = _PREFIXES.get(library_name(wrapping).rpartition(".")[2], "")
    is_wrapped = any(str(name).startswith(prefix) for name in own.entries)
    return None if is_wrapped else Misfit(saving, (), prefix)


def _reading(state: Span) -> tuple[Span | None, str | None]:
    """Finds the `torch.load` behind `state` and the key read, if nothing has changed it since."""
    key = None
    for _ in range(2):
        chain = follow(state)
        uses = (use for name in chain[:-1] for use in mentions_of(name) if use != name)
        if not all(map(_leaves_alone, uses)):
            break
        state = chain[-1]
        match state.node:
            case ast.Subscript(whole, ast.Constant(str(name))) if key is None:
                state, key = child(state, whole), name
            case _:
                return state if library_name(state) == "torch.load" else None, key
    return None, None


def _leaves_alone(use: Span) -> bool:
    holder = parent(use)
    if any(isinstance(node, ast.JoinedStr) for node in ancestors(use)):
        return True
    if isinstance(holder, ast.Subscript) and isinstance(holder.ctx, ast.Load):
        return not isinstance(parent(child(use, holder)), ast.Call | ast.Attribute | ast.Subscript)
    return isinstance(holder, ast.Assign) and use.node in holder.targets


def _saving(read: Span, load: Operation, facts: Facts) -> Span | None:
    paths = {load.trace.path, read.file.path}
    names = _file_names(given_to(read)[:1], Sources(facts, paths))
    if len(names) != 1:
        return None
    calls = [child(r.span, r.call) for r in facts.references(["torch.save"]) if r.call]
    savings = [
        call
        for call in calls
        if _file_names(given_to(call)[1:2], Sources(facts, [call.file.path])) == names
    ]
    return savings[0] if len(savings) == 1 else None


def _file_names(path: list[Span], sources: Sources) -> set[str]:
    texts = (s.node.value for s in sources.behind(path) if isinstance(s.node, ast.Constant))
    return {PurePosixPath(t).name for t in texts if isinstance(t, str) and t.endswith(_SUFFIXES)}
