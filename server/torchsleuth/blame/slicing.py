"""Follows the offending property back from a failure, through tensors and Python values."""

from __future__ import annotations

import ast
import heapq
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

from torchsleuth.blame import sides
from torchsleuth.blame.breach import Breach
from torchsleuth.blame.gauge import Gauge
from torchsleuth.blame.reach import Reach, Role
from torchsleuth.blame.violation import Strand, Violation
from torchsleuth.findings import Location
from torchsleuth.provenance.arithmetic import spelling
from torchsleuth.provenance.flow import Flow, Link
from torchsleuth.provenance.graph import BUILDING, PARAMETER, Graph, Moment, Node, Reuse, Sizes
from torchsleuth.provenance.routes import Route, carried_argument, route
from torchsleuth.source.values import Span

_ONWARD: dict[Role, float] = {
    "raises": 0,
    "passes": 0.05,
    "keeps": 0.15,
    "moves": 0.5,
    "decides": 0.6,
    "creates": 0,
    "layer": 0,
    "unseen": 0.4,
}
_BYSTANDER = 1.5  # The extra distance of an input that does not have the property.
_HOPS = {"part": 0, "same": 0.5, "piece": 0.7, "guess": 1.5, "condition": 1.5}
_NEAR, _FARTHEST = 3, 12
WINDOW = ("kernel_size", "stride", "padding", "dilation", "output_padding")
_MOST_REACHED = 1500
_MOST_CONTEXTS = 4  # How often one expression is followed under different calls.


class Slice:
    """The expressions that feed a failure. `reached` has each once, nearest first."""

    def __init__(self, graph: Graph, start: Node, violation: Violation, flow: Flow) -> None:
        self.graph, self.violation, self.flow = graph, violation, flow
        self.reached: dict[ast.AST, Reach] = {}
        self.memory: dict[object, Any] = {}  # A cache for what the edits compute from the slice.
        self.gauges: dict[ast.AST, Gauge] = {}  # What experiments have measured.
        self._sided: list[Reach] = []
        self._pending: list[tuple[float, int, Reach]] = []
        self._numbers = count()
        self._followed: set[tuple[object, ...]] = set()
        self._spans: dict[Location, Span | None] = {}
        self._sizes: dict[tuple[ast.AST, Node, int], Sizes] = {}
        self._nodes: dict[ast.AST, list[Node]] = defaultdict(list)
        for node in start.ancestry():
            if node is not start and node.operation and (span := self.span_at(node.place)):
                self._nodes[span.node].append(node)
        self._walk(start)

    def sizes_at(self, reach: Reach) -> Sizes:
        """What the names around the expression held."""
        scope = self.flow.scope_of(reach.span)
        file, line = reach.span.file, getattr(reach.span.node, "lineno", 0)
        if (scope, reach.node, line) not in self._sizes:
            whole = Location(file.path, 1, 0, 10**9)
            function = whole if isinstance(scope, ast.Module) else file.location(scope)
            moment = Moment(function, line, reach.callers, reach.node)
            self._sizes[scope, reach.node, line] = self.graph.sizes_at(moment)
        return self._sizes[scope, reach.node, line]

    def learn_size(self, reach: Reach, name: str, size: int) -> None:
        """Records a size that the graph does not have, such as a member of a config."""
        key = (self.flow.scope_of(reach.span), reach.node, getattr(reach.span.node, "lineno", 0))
        self._sizes[key] = {**self.sizes_at(reach), name: size}

    @cached_property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(reach.span.file.path for reach in self.reached.values()))

    @cached_property
    def names_near_operands(self) -> set[str]:
        """The names that feed the failing operands closely."""
        near = (r for r in self.reached.values() if not r.is_condition and r.distance <= _NEAR)
        return {spelling(reach.span.node).rpartition(".")[2] for reach in near} - {""}

    def route(self, user: Node, source: Node) -> Route:
        """Returns the route by which the source hands the result of `source` to `user`."""
        key = (Route, user, source)
        if key not in self.memory:
            self.memory[key] = route(user, source, self.flow, self.span_at)
        found: Route = self.memory[key]
        return found

    def carried_argument(self, reuse: Reuse) -> Span | None:
        """The variable of the training loop in which one step hands a tensor to the next."""
        crash = self.graph.crash
        return carried_argument(reuse.user, reuse.source, crash, self.flow.index, self.span_at)

    @cached_property
    def offenders(self) -> list[Node]:
        """The operands that hold the element of a breach."""
        breach = self.violation.breach
        wanted = (breach.measured_as or breach.operand,) if breach else ()
        return [node for name, node in self.graph.named if name.startswith(wanted)]

    @cached_property
    def entry(self) -> Reach | None:
        """Where the offending element of a breach arises."""
        breach = self.violation.breach
        return sides.entry_among(self._sided, breach) if breach else None

    def text_at(self, place: Location) -> str:
        syntax = self.flow.index.syntax(place.path)
        return (
            syntax.lines[place.line - 1].strip()
            if syntax and place.line <= len(syntax.lines)
            else ""
        )

    def span_at(self, place: Location) -> Span | None:
        if place not in self._spans:
            syntax = self.flow.index.syntax(place.path)
            node = syntax and (syntax.node_at if place.column else syntax.statement_at)(place)
            is_placed = syntax is not None and hasattr(node, "lineno")
            self._spans[place] = syntax.span(node) if syntax and node and is_placed else None
        return self._spans[place]

    def _walk(self, start: Node) -> None:
        self._enter(start, None, 0, None, "raises")
        first = self._pending[0][2] if self._pending else None
        for event in self.graph.events if start is self.graph.crash else ():
            self._enter(event, None, 0, first, "decides")
        visits: Counter[ast.AST] = Counter()
        while self._pending and len(self.reached) < _MOST_REACHED:
            _, _, reach = heapq.heappop(self._pending)
            key = (reach.node, reach.strand) if reach.is_node else (reach.span.node, reach.callers)
            is_crowded = (
                visits[reach.span.node] > _MOST_CONTEXTS * (1 + bool(reach.side)) and reach.link
            )
            if (key, reach.side) in self._followed or is_crowded:
                continue
            visits[reach.span.node] += 1
            self._followed.add((key, reach.side))
            known = self.reached.setdefault(reach.span.node, reach)
            if reach.side:
                self._sided.append(reach)
                if not known.side and not (known.is_node and known.role == "raises"):
                    self.reached[reach.span.node] = reach
            if reach.is_node:
                self._follow_tensors(reach)
            self._follow_text(reach)

    def _push(self, reach: Reach) -> None:
        if reach.distance <= _FARTHEST:
            heapq.heappush(self._pending, (reach.distance, next(self._numbers), reach))

    def _enter(
        self,
        node: Node,
        strand: Strand,
        steps: float,
        previous: Reach | None,
        role: Role | None = None,
        side: sides.Side = "",
    ) -> None:
        span = self.span_at(node.place) if node.operation or role else None
        if span is not None:
            role = role or self._role_of(node, strand)
            form = node.form if role not in ("raises", "layer") else None
            reach = Reach(span, node.callers, node, role, strand, steps, 0, previous, form=form)
            reach.side = side
            self._push(reach)

    def _role_of(self, node: Node, strand: Strand) -> Role:
        if node.operation in (PARAMETER, BUILDING):
            return "layer"
        data = [source.form for source in node.inputs if source.operation != PARAMETER]
        shape = node.form.shape
        if not node.inputs:
            return "creates"
        if strand is not None:
            carried = [self.violation.carries(form, strand) for form in data]
            if not any(carried):
                return "unseen" if None in carried else "decides"
            if not self._is_size(strand):
                return "passes"
        if shape is None or (data and all(form.shape is None for form in data)):
            return "unseen"
        if any(form.shape == shape for form in data):
            return "passes"
        if strand is None:
            return "keeps" if node.building else "moves" if data else "decides"
        axes = [axis for axis, size in enumerate(shape) if size == strand]
        alike = [form.shape for form in data if form.shape and len(form.shape) == len(shape)]
        return "keeps" if any(s[axis] == strand for s in alike for axis in axes) else "moves"

    def _follow_tensors(self, reach: Reach) -> None:
        node, violation = reach.node, self.violation
        steps = reach.steps + _ONWARD[reach.role]
        if violation.breach and (reach.role == "raises" or reach.side == "elements"):
            self._follow_elements(reach, violation.breach)
            return
        is_sized_here = reach.role == "decides" or node.operation.startswith(("linear", "conv"))
        if reach.role == "raises":
            strands = {source: violation.strands_of(source.form) for source in node.inputs}
        elif reach.strand is None:
            strands = {}
        else:
            carriers = (s for s in node.inputs if violation.carries(s.form, reach.strand) != 0)
            strands = {source: [reach.strand] for source in carriers}
        is_decided_here = not any(s.operation != PARAMETER for s in strands if strands[s])
        if reach.role == "decides" and not strands and self._is_size(reach.strand):
            strands = {source: _consumed(source, node) for source in node.inputs}
        for source in node.inputs:
            is_weight = source.operation == PARAMETER
            for strand in strands.get(source) or [None]:
                is_idle = reach.role != "decides" if is_weight else any(strands.values())
                is_bystander = strand is None and is_idle
                start = reach.steps + 0.3 * (not is_decided_here) if is_weight else steps
                side = "" if is_bystander or is_sized_here else reach.side
                self._enter(source, strand, start + _BYSTANDER * is_bystander, reach, None, side)
        if node.building is not None and reach.role != "layer":
            is_idle = reach.role == "passes" or (reach.role == "keeps" and bool(reach.strand))
            is_idle &= not (reach.side and is_sized_here)
            steps = reach.steps + _BYSTANDER * is_idle
            self._enter(node.building, None, steps, reach, None, reach.side)

    def _follow_elements(self, reach: Reach, breach: Breach) -> None:
        """Follows the offending element to the node where it arises, and its bound as a size."""
        node, steps = reach.node, reach.steps + _ONWARD[reach.role]
        is_crash = reach.role == "raises"
        holders = self.offenders if is_crash else sides.carriers(node, breach)
        for source in node.inputs:
            if source in holders:
                role: Role = "decides" if sides.is_decided_by(source, breach) else "passes"
                role = role if source.inputs else "creates"
                if source.operation:
                    self._enter(source, None, steps, reach, role, "elements")
            elif is_crash and not breach.is_probability:
                size = breach.size if breach.size in (source.form.shape or ()) else None
                self._enter(source, size, steps, reach, None, "bound")
            else:
                is_bystander = is_crash or bool(holders)
                self._enter(source, None, steps + _BYSTANDER * is_bystander, reach)
        if node.building is not None:
            self._enter(node.building, None, reach.steps, reach, None, reach.side or "bound")

    def _is_size(self, strand: Strand) -> bool:
        is_element = self.violation.property == "values" and strand not in (
            self.violation.sizes or ()
        )
        return type(strand) is int and not is_element

    def _follow_text(self, reach: Reach) -> None:
        links = list(self.flow.links(reach.span, reach.callers, reach.node.owner))
        if reach.link != "part":
            links += self.flow.conditions(reach.span, reach.callers)
        building = reach.node.building or reach.node
        if reach.is_node and reach.role == "layer" and building.kind:
            callers = (building.place, *building.callers)
            links += (Link(s, callers, "same") for s in self.flow.base_calls(building.kind))
        breach = self.violation.breach
        for link in links:
            side = sides.side_of(link, reach, links, breach) if breach else ""
            hops = reach.hops + _HOPS[link.kind]
            is_condition = reach.is_condition or link.kind == "condition"
            further = replace(
                reach,
                span=link.span,
                callers=link.callers,
                hops=hops,
                steps=reach.steps + _BYSTANDER * self._sizes_another_axis(link, reach),
                previous=reach,
                link=link.kind,
                is_condition=is_condition,
                form=None,
                side=side,
            )
            if made := self._nodes.get(link.span.node):
                self._meet(further, made)
            else:
                self._push(further)

    def _sizes_another_axis(self, link: Link, layer: Reach) -> bool:
        """Whether this argument of a convolution sizes an axis other than the offending one.

        Kernel, stride and padding decide the output's length, and the other arguments its channels.
        """
        use = layer.previous
        if not (layer.is_node and layer.role == "layer" and link.kind == "part" and use):
            return False
        strands = [layer.strand, use.strand, *(self.violation.sizes or ())]
        strand = next((strand for strand in strands if self._is_size(strand)), None)
        weights = [n.form.shape for n in use.node.inputs if n.operation == PARAMETER]
        widths = {size for shape in weights for size in (shape or ())[:2]}
        if strand is None or not any(len(shape or ()) > 2 for shape in weights):
            return False
        is_width = not widths.isdisjoint(strands if use.role == "raises" else [strand])
        node, call = link.span.node, layer.span.node
        is_window = getattr(node, "arg", "") in WINDOW or node in getattr(call, "args", [])[2:]
        return is_width == is_window

    def _meet(self, reach: Reach, made: list[Node]) -> None:
        """Continues along the graph when the source leads to one of its operations."""
        earlier = [node for node in made if node.order <= reach.node.order] or made
        inputs = [node for node in earlier if node in reach.node.inputs]
        node = max(inputs or earlier, key=lambda node: node.order)
        for carrier in reach.way_back() if node.operation not in (PARAMETER, BUILDING) else ():
            carrier.form = carrier.form or node.form
            if carrier.link != "same":
                break
        if not inputs:
            self._enter(node, None, reach.distance + _BYSTANDER, reach.previous)


def _consumed(source: Node, result: Node) -> list[Strand]:
    """Returns the input's sizes that the result lacks, from which its new size was computed."""
    lost = Counter(source.form.shape or ()) - Counter(result.form.shape or ())
    sizes = [size for size in lost if size not in (None, 1)]
    return [] if source.operation == PARAMETER else list(sizes)
