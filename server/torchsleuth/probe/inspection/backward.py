"""Watches backward passes, and explains errors from an overwritten tensor or a freed graph."""

from __future__ import annotations

import ast
import collections
import functools
import math
import re
from collections.abc import Iterator
from typing import Any

from ..interception.calls import unobserved
from ..interception.tensors import tensors_in
from .definitions import bindings, name_of
from .evaluation import evaluate
from .history import History, value_range
from .sites import Site, Sites
from .steps import Fault, Step
from .summaries import leaves
from .syntax import Json, Sources, parts_of

STEP_KEY = "torchsleuth"
_VERSIONS = re.compile(r"\[([\d, ]*)\]\].*is at version (\d+); expected version (\d+)", re.S)
_MOST_STEPS = 20_000


def graph_of(roots: list[Any]) -> Iterator[tuple[Any, Step | None]]:
    """Each autograd node, with the step of the operation that it is a part of."""
    queue = collections.deque((root.grad_fn, None) for root in roots if root.grad_fn is not None)
    seen = {node for node, _ in queue}
    while queue:
        node, consumer = queue.popleft()
        step = node.metadata.get(STEP_KEY, consumer)
        yield node, step
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen and not hasattr(earlier, "variable"):
                seen.add(earlier)
                queue.append((earlier, step))


class BackwardPasses:
    def __init__(self, history: History, sites: Sites, sources: Sources) -> None:
        self._history = history
        self._sites = sites
        self._sources = sources
        self._freeing: collections.deque[tuple[int, Site]] = collections.deque(maxlen=64)
        self._keepers: dict[tuple[Site, ...], Json | None] = {}
        self.current_fault: Fault | None = None
        self._last_root: Step | None = None

    def prepare(self, roots: list[Any]) -> list[Any]:
        """Hooks the graph so as to see the first gradient that is not finite."""
        self.current_fault = next((self._loss_fault(root) for root in roots), None)
        if self.current_fault is not None:
            return []
        nodes = [(node, step) for node, step in graph_of(roots) if step is not None]
        return [node.register_hook(functools.partial(self._check, step)) for node, step in nodes]

    def _loss_fault(self, root: Any) -> Fault | None:
        step = self._history.steps.get(root)
        return step.fault if step and step.fault and step.fault.step else None

    def _check(self, step: Step, produced: Any, received: Any) -> None:
        if self.current_fault is None:
            with unobserved():
                kind = _non_finite_kind(produced)
                if kind and not _non_finite_kind(received):
                    self.current_fault = Fault(step, "backward", kind)

    def finish(self, site: Site | None, root: Step | None, frees: bool) -> None:
        history = self._history
        history.gradient_fault = self.current_fault or history.gradient_fault
        if frees and site is not None:
            self._last_root = root
            self._freeing.append((history.era, site))
        history.era += 1

    def overwrite(self, roots: list[Any], message: str) -> dict[str, Step] | None:
        versions = _VERSIONS.search(message)
        if versions is None:
            return None
        size = functools.reduce(lambda a, b: a * int(b), re.findall(r"\d+", versions[1]), 1)
        current, expected = int(versions[2]), int(versions[3])
        candidates = []
        for node, step in graph_of(roots):
            for address, version, saved in step.held if step else ():
                writes = self._history.writes.at(address) or ()
                later = [write for written, write in writes if expected < written <= current]
                if step and version == expected and later:
                    tensor = saved or step
                    fits = functools.reduce(lambda a, b: a * b, tensor.shape, 1) == size
                    found = {"tensor": tensor, "saved_by": step, "written_by": later[0]}
                    candidates.append(
                        ((_is_spoiled(node), later[0].stack != step.stack, fits), found)
                    )
        return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None

    def freed_graph(self, root: Step) -> dict[str, Any]:
        """Finds where the graph of this pass joins one that an earlier pass has freed."""
        era, freed_at = self._freeing[-1] if self._freeing else (-1, None)
        steps = [step for step in root.ancestry(_MOST_STEPS) if step.requires_grad]
        if root.era <= era:
            shared = self._shared_with_earlier_loss(root, steps)
            return {**shared, "freed_at": freed_at, "same_step": True}
        found = _joint(steps, era)
        if found:
            freed_at = next(at for when, at in self._freeing if when >= found["made_by"].era)
        return {**found, "freed_at": freed_at}

    def retained_graph(self, root: Step) -> dict[str, Any]:
        """As `freed_graph`, for an earlier step's graph that `retain_graph` has kept."""
        steps = [step for step in root.ancestry(_MOST_STEPS) if step.requires_grad]
        found = _joint(steps, root.era - 1)
        return {**found, "freed_at": None} if found and not found["same_step"] else {}

    def _shared_with_earlier_loss(self, root: Step, steps: list[Step]) -> dict[str, Step]:
        earlier = set(self._last_root.ancestry(_MOST_STEPS)) if self._last_root else set()
        if root in earlier:
            return {"made_by": root}
        for step in steps:
            for parent in step.parents:
                if parent in earlier and not parent.is_leaf:
                    return {"made_by": parent, "reused_by": step}
        return {}

    def keeper_of(self, tensor: Any, stack: tuple[Site, ...]) -> Json | None:
        """Finds the assignment that carries a tensor of an earlier pass to the running line."""
        if stack not in self._keepers:
            found = list(self._assignments_holding(tensor))
            attributes = [entry for entry in found if entry["name"].startswith("self.")]
            self._keepers[stack] = next(iter(attributes + found[::-1]), None)
        return self._keepers[stack]

    def _assignments_holding(self, tensor: Any) -> Iterator[Json]:
        for frame in self._sites.user_frames():
            site = self._sites.of(frame)
            source = self._sources.of(site.file)
            statement = source.statement_on(site.line)
            for part in parts_of(statement) if statement else ():
                name = name_of(part)
                held = list(leaves(evaluate(part, frame))) if name else []
                if name and any(leaf is tensor for _, leaf in held):
                    computed = [b for b in bindings(source, part, name) if _is_computed(b.value)]
                    # A value that is carried to the next step is assigned at or after its use.
                    later = [b for b in computed if b.value.lineno >= statement.lineno]
                    for binding in (later or computed)[:1]:
                        entry = binding.as_json(source)
                        yield {**entry, "name": entry["name"] + _only_with_graph(held)}
                    break


def _joint(steps: list[Step], era: int) -> dict[str, Any]:
    """Finds the latest operation after `era` that uses a result from that era or before."""
    recent = [step for step in steps if step.era > era]
    for step in recent:
        for parent in step.parents:
            if parent.era <= era and parent.requires_grad and not parent.is_leaf:
                return {
                    "made_by": parent,
                    "reused_by": step,
                    "kept": step.kept,
                    "same_step": all(other.stack != parent.stack for other in recent),
                }
    return {}


def _only_with_graph(held: list[tuple[str, Any]]) -> str:
    """Returns a subscript such as `[1]` if only that tensor of a container still has a graph."""
    paths = [path for path, leaf in held if any(t.grad_fn is not None for t in tensors_in([leaf]))]
    return paths[0] if len(paths) == 1 else ""


def _is_computed(node: Any) -> bool:
    return any(isinstance(part, ast.Name) for part in ast.walk(node))


def _non_finite_kind(gradients: Any) -> str | None:
    for gradient in tensors_in(gradients):
        low, high = value_range(gradient)
        if low is not None and not (math.isfinite(low) and math.isfinite(high)):
            return "nan" if math.isnan(low) else "inf"
    return None


def _is_spoiled(node: Any) -> bool:
    """Whether the node's saved tensors fail torch's own version check. Needs torch 1.9."""
    for name in dir(node):
        if name.startswith("_saved_") or name == "saved_tensors":
            try:
                getattr(node, name, None)
            except RuntimeError as error:
                return "inplace" in str(error)
    return False
