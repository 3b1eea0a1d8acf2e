"""Adds to an observation what tensors, layers and the autograd graph show."""

from __future__ import annotations

import collections
import gc
import inspect
import re
from typing import Any

import torch

from ..interception.names import name_of
from ..interception.tensors import storage_of, tensors_in
from . import parameters, ranges
from .describing import VERSION, Description
from .evaluation import is_module, is_tensor
from .failed_frames import FailedFrames
from .loaders import FAILED_BATCH, FailedBatch
from .origins import Origins
from .sites import Place
from .sizes import Sizes
from .steps import Fault, Step
from .summaries import leaves, short_name
from .syntax import Json, Sources
from .tracker import FAILED_CALL, OperationCall, OperationTracker
from .unused import unused_parts

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory", re.I)
_MOST_OPERANDS = 24
_MOST_ALLOCATIONS = 12
_NOT_WATCHING = "The inspector was off when this failed, so the tensors' origins are not known."


class TorchDescription(Description):
    def __init__(
        self,
        error: BaseException,
        failed: FailedFrames,
        sources: Sources,
        tracker: OperationTracker,
    ) -> None:
        super().__init__(error, failed, sources)
        self._tracker = tracker
        self._modules = failed.modules()
        self._origins = Origins(sources, tracker.layers, self._modules)
        stack = tuple(site for _, site in reversed(failed.users))
        self._place = Place(stack, False, self._modules[-1] if self._modules else None, False)
        call = vars(error).get(FAILED_CALL)
        self._call = call if isinstance(call, OperationCall) else self._call_from_frames()
        self._steps: list[Step] = []

    def parts(self) -> list[Any]:
        return [
            *super().parts(),
            *(self._operation, self._layer, self._graph, self._batch, self._non_finite),
            *(self._memory, self._unused, self._surroundings, self._closing),
        ]

    def _call_from_frames(self) -> OperationCall | None:
        """Rebuilds the failed call from torch's Python frames, if it was not intercepted."""
        frames = [
            f for f in self._failed.below if str(f.f_globals.get("__name__")).startswith("torch.")
        ]
        functional = [
            f for f in frames if f.f_globals["__name__"].endswith((".functional", "tensor"))
        ]
        forwards = [frame for frame in frames if frame.f_code.co_name == "forward"]
        for frame in functional[:1] + forwards[-1:]:
            names, _, _, values = inspect.getargvalues(frame)
            given = {name: values[name] for name in names if name in values}
            owner = given.pop("self", None)
            given = {"input": owner, **given} if is_tensor(owner) else given
            if tensors_in(given.values()):
                name = type(owner).__name__.lower() if is_module(owner) else frame.f_code.co_name
                function = frame.f_globals.get(name)
                return OperationCall(
                    name_of(function) if function else name, inspect.unwrap, (), given, self._place
                )
        return None

    def _step(self, tensor: Any) -> Step | None:
        history = self._tracker.history
        if not self._tracker.is_on and not isinstance(tensor, torch.nn.Parameter):
            return history.steps.get(tensor)
        return history.step_of(tensor, self._place)

    def _value(self, value: Any, node: Any = None, name: str = "", expression: str = "") -> Json:
        described = super()._value(value, node, name, expression)
        step = self._step(value) if is_tensor(value) else None
        if step is not None and (node is not None or name):
            self._steps.append(step)
        if step is not None and (node is not None or name or step.operation != "unknown"):
            described["origin"] = self._origins.add(step)
        return described

    def _operands(self) -> Json:
        if self._call is None:
            return super()._operands()
        spellings = self._failed.spellings(self._call)
        given = [
            pair for pair in parameters.flatten(iter(self._call.arguments())) if pair[1] is not None
        ]
        if len(given) > _MOST_OPERANDS:
            forms = {str(getattr(pair[1], "shape", pair[0])): pair for pair in reversed(given)}
            chosen = {name for name, _ in [*given[:4], *forms.values()][:_MOST_OPERANDS]}
            given = [pair for pair in given if pair[0] in chosen]
        return {"operands": [self._value(v, spellings.get(id(v)), name) for name, v in given]}

    def _operation(self) -> Json:
        call = self._call
        if call is None:
            return {}
        described = {"operation": call.name}
        limit = ranges.broken_limit(call.name, dict(call.arguments()))
        # Bad values are no evidence when the call failed for another reason.
        is_about_values = not re.search(r"same device|dtype|scalar type", str(self._error))
        if limit is not None and is_about_values:
            return {**described, "violation": limit.as_json(), "fingerprint": call.fingerprint()}
        return {**described, "fingerprint": call.fingerprint()}

    def _layer(self) -> Json:
        return {"layer": self._origins.layer(self._tracker.layers.of(self._place.module))}

    def _graph(self) -> Json:
        if self._call is None or self._call.name not in ("backward", "grad"):
            return {}
        roots = tensors_in(value for _, value in self._call.arguments()[:1])
        backward, message = self._tracker.backward, str(self._error)
        root = self._step(roots[0]) if roots else None
        overwrite = backward.overwrite(roots, message)
        if overwrite is not None:
            origins = {key: self._origins.add(step) for key, step in overwrite.items()}
            is_old = root is not None and overwrite["saved_by"].era < root.era
            retained = backward.retained_graph(root) if root and is_old else {}
            return {"overwrite": origins, **self._reused(retained)}
        is_freed = "a second time" in message
        return self._reused(backward.freed_graph(root)) if root and is_freed else {}

    def _reused(self, graph: dict[str, Any]) -> Json:
        if not graph:
            return {}
        origins = {key: self._origins.add(graph.get(key)) for key in ("made_by", "reused_by")}
        freed_at = self._sources.location(graph["freed_at"])
        return {"freed_graph": {**graph, **origins, "freed_at": freed_at}}

    def _batch(self) -> Json:
        failed = vars(self._error).get(FAILED_BATCH)
        if isinstance(failed, FailedBatch):
            samples = [
                {**self._origins.sample(sample), "fields": self._fields(item)}
                for sample, item in failed.distinct_samples()
            ]
            return {"batch": {**self._loaded(failed.described), "samples": samples}}
        ancestors = dict.fromkeys(step for root in self._steps for step in root.ancestry(2000))
        loaded = next((self._loaded(step.batch) for step in ancestors if step.batch), {})
        batch = {**loaded, **self._batch_variable(ancestors)}
        return {"batch": batch} if batch else {}

    def _loaded(self, batch: Json) -> Json:
        described = {key: value for key, value in batch.items() if key != "site"}
        return {**described, "loader": self._sources.location(batch["site"])}

    def _fields(self, container: Any) -> list[Json]:
        return [self._value(leaf, name=name) for name, leaf in leaves(container)][:_MOST_OPERANDS]

    def _batch_variable(self, ancestors: dict[Step, None]) -> Json:
        """Finds the batch: a local with several tensors, named like one or feeding the operands."""
        steps, candidates = self._tracker.history.steps, []
        users = {frame for frame, _ in self._failed.users}
        for frame in reversed(self._failed.frames):
            for name, value in list(frame.f_locals.items()):
                held = [leaf for path, leaf in leaves(value, depth=2) if path and is_tensor(leaf)]
                is_named = bool(re.search(r"(?i)(batch|sample|inputs)(?!e?s)", name))
                feeds = any(steps.get(leaf) in ancestors for leaf in held)
                is_data = not any(leaf.requires_grad for leaf in held) and name != "self"
                # A list of tensors is more often the data set than a batch.
                is_likely = is_named or (feeds and type(value) is not list and frame in users)
                if len(held) > 1 and is_data and is_likely:
                    candidates.append(((frame in users, feeds, is_named), name, value))
        if not candidates:
            return {}
        _, name, value = max(candidates, key=lambda candidate: candidate[0])
        return {"expression": name, "fields": [f for f in self._fields(value) if "dtype" in f]}

    def _non_finite(self) -> Json:
        faults: list[Fault | None] = [
            step.fault for step in self._steps if step.fault and step.fault.step
        ]
        tracker = self._tracker
        if re.search(r"(?i)\b(nan|inf|infinite|infinity|finite)\b", str(self._error)):
            faults += [tracker.last_bad_value, tracker.backward.current_fault]
            faults += [tracker.history.gradient_fault, tracker.history.update_fault]
        fault = next(map(tracker.history.earliest, filter(None, faults)), None)
        return {"non_finite": _fault_json(fault, self._origins)} if fault else {}

    def _memory(self) -> Json:
        if not isinstance(self._error, MemoryError) and not _OUT_OF_MEMORY.search(str(self._error)):
            return {}
        history = self._tracker.history
        living = history.allocations.living()
        for tensor in gc.get_objects():
            storage = storage_of(tensor) if is_tensor(tensor) else None
            if storage is not None and storage._cdata not in living:
                step = history.steps.get(tensor) or history.outline(
                    tensor, "", Place((), False, None, False)
                )
                living[storage._cdata] = (tensor.numel() * tensor.element_size(), step)
        lines = collections.defaultdict(list)
        for size, step in living.values():
            lines[step.site and step.site[:2], step.device].append((size, step))
        allocations = [self._allocation(group) for group in lines.values()]
        return {"memory": sorted(allocations, key=lambda line: -line["size"])[:_MOST_ALLOCATIONS]}

    def _unused(self) -> Json:
        layers, parts = self._tracker.layers, unused_parts(str(self._error), self._modules)
        described = [{**(self._origins.layer(layers.of(m)) or {}), "name": n} for n, m in parts]
        return {"unused_parameters": described} if described else {}

    def _allocation(self, group: list[tuple[int, Step]]) -> Json:
        largest = max(group, key=lambda entry: entry[0])[1]
        return {
            "location": self._sources.location(largest.site),
            "size": sum(size for size, _ in group),
            "count": len(group),
            "shape": list(largest.shape),
            "dtype": short_name(largest.dtype),
            "device": largest.device,
            "requires_grad": largest.requires_grad,
        }

    def _surroundings(self) -> Json:
        """Describes the sizes in the failing frames, and the same call's last success."""
        tracker, origins, call = self._tracker, self._origins, self._call
        layer = tracker.layers.of(self._place.module)
        frames = [
            {"location": self._sources.location(site), "sizes": Sizes(frame).as_json()}
            for frame, site in reversed(self._failed.users)
        ]
        owner = self._failed.frame and self._failed.frame.f_locals.get("self")
        twin = call and tracker.successes.like(call.name, call.place.stack, layer)
        return {
            "frames": frames,
            "owner": origins.building(tracker.layers.of(owner) if is_module(owner) else None),
            "building": origins.building(layer) if self._place.module is not owner else None,
            "twin": origins.add(twin) if twin else None,
        }

    def _closing(self) -> Json:
        limits = [] if self._tracker.is_on else [_NOT_WATCHING]
        return _closing(self._origins, limits + sorted(self._tracker.troubles))


def describe_bad_loss(tracker: OperationTracker, sources: Sources) -> Json | None:
    if tracker.first_bad_loss is None:
        return None
    place, loss = tracker.first_bad_loss
    origins = Origins(sources, tracker.layers, [])
    kind = "nan" if loss.has_nan else "inf"
    fault = loss.fault if loss.fault and loss.fault.step else Fault(loss, "forward", kind)
    operand = {"name": "input", "type": "Tensor", "scalar": kind, "text": kind}
    operand.update(dtype=short_name(loss.dtype), device=loss.device)
    return {
        "version": VERSION,
        "message": f"the loss is {kind}",
        "operation": "backward",
        "stack": [sources.location(site) for site in reversed(place.stack)],
        "expression": sources.text(next(iter(place.stack), None)),
        "non_finite": _fault_json(tracker.history.earliest(fault), origins),
        "operands": [{**operand, "shape": list(loss.shape), "origin": origins.add(loss)}],
        **_closing(origins, sorted(tracker.troubles)),
    }


def _fault_json(fault: Fault, origins: Origins) -> Json:
    return {"origin": origins.add(fault.step), "phase": fault.phase, "kind": fault.kind}


def _closing(origins: Origins, limits: list[str]) -> Json:
    if not hasattr(torch._C, "_len_torch_function_stack"):
        limits = [*limits, "This torch is too old to show functions that were imported by name."]
    return {"origins": origins.table, "limits": limits, "torch_version": str(torch.__version__)}
