"""The two sides of a breach: the elements, and the size that bounds them."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from torchsleuth.blame.breach import Breach
from torchsleuth.provenance.flow import Flow, Link
from torchsleuth.provenance.graph import PARAMETER, Node
from torchsleuth.provenance.index import last_name
from torchsleuth.source.values import Span

if TYPE_CHECKING:
    from torchsleuth.blame.reach import Reach

Side = Literal["elements", "bound", ""]

_SELECTING = ("getitem", "index_select", "gather", "take", "masked_select", "setitem")
_FILLING = ("pad", "pad_sequence", "masked_fill", "where", "setitem", "clamp", "clip", "dropout")
# Operations whose results hold their inputs' or arguments' elements unchanged.
_KEEPING = frozenset(
    (
        *_SELECTING,
        *_FILLING,
        *("view", "view_as", "reshape", "flatten", "ravel", "squeeze", "unsqueeze", "transpose"),
        *("t", "permute", "contiguous", "expand", "expand_as", "repeat", "repeat_interleave"),
        *("to", "cuda", "cpu", "long", "int", "float", "double", "type", "type_as", "astype"),
        *("clone", "copy", "detach", "data", "item", "tolist", "numpy", "pin_memory", "iter"),
        *("cat", "stack", "concatenate", "hstack", "vstack", "chunk", "split", "unbind", "roll"),
        *("tensor", "as_tensor", "from_numpy", "array", "asarray", "longtensor", "floattensor"),
        *("sample", "collate", "flip", "mean", "narrow", "select", "rearrange"),
    )
)
_PARSING = ("int", "float", "ord", "randint", "randrange", "integers", "choice", "choices", "auto")
_MEASURING = ("len", "size", "shape", "dtype", "device")
_LONGEST_CHAIN = 12


def keeps_elements(node: Node, breach: Breach) -> bool:
    name = node.operation.rstrip("_")
    if name == "mul" and breach.is_probability:  # A product with a mask or a weight.
        return len({breach.may_be_in(source.form) for source in node.inputs}) == 2
    return name in _KEEPING


def carriers(node: Node, breach: Breach) -> list[Node]:
    """The inputs from which the node may have taken the offending element as it is."""
    if not keeps_elements(node, breach):
        return []
    sources = node.inputs
    if node.operation in _SELECTING:
        sources = sources[:1] + sources[1:][-1:] * (node.operation == "setitem")
    return [s for s in sources if s.operation != PARAMETER and breach.may_be_in(s.form)]


def is_decided_by(node: Node, breach: Breach) -> bool:
    """Whether the node computes the offending element, or fills it in where no input has it."""
    is_filled = node.operation.rstrip("_") in _FILLING and not carriers(node, breach)
    return is_filled or not keeps_elements(node, breach)


def side_of(link: Link, reach: Reach, links: Sequence[Link], breach: Breach) -> Side:
    """Returns the side of an expression that the source links to one on the slice."""
    node, part = reach.span.node, link.span.node
    if link.kind == "condition" or isinstance(node, ast.Compare):
        return ""
    if reach.is_node and reach.role == "raises":
        last = node.slice if isinstance(node, ast.Subscript) else None
        last = node.args[-1] if isinstance(node, ast.Call) and node.args else last
        is_told = breach.place is not None and breach.place != reach.span.location
        is_operand = link.span.location == breach.place if is_told else part is last
        return "elements" if is_operand else ""
    if link.kind == "part" and isinstance(node, ast.Subscript) and part is node.slice:
        return ""
    if isinstance(node, ast.Call):
        # What a function of the project does with an argument is followed from its body.
        is_entered = any(other.kind in ("same", "guess") for other in links)
        is_argument = link.kind == "part" and part is not node.func
        if last_name(node.func) in _MEASURING or (is_entered and is_argument):
            return ""
    return "" if isinstance(node, ast.Attribute) and node.attr in _MEASURING else reach.side


def entry_among(reaches: Sequence[Reach], breach: Breach) -> Reach | None:
    """Finds where the element arises: what computes it, else parses it, else makes it a tensor."""
    own = [reach for reach in reaches if reach.side == "elements"]
    nodes = [reach for reach in own if reach.is_node and reach.role != "layer"]
    nodes = [reach for reach in nodes if reach.node.operation != "collate"]
    deciding = (reach for reach in nodes if is_decided_by(reach.node, breach))
    parsing = (reach for reach in own if not reach.is_node and _parses(reach.span.node))
    wrapping = (reach for reach in nodes if reach.role == "creates")
    return (
        next(deciding, None) or next(parsing, None) or next(wrapping, nodes[-1] if nodes else None)
    )


def _parses(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return _parses(node.left) or _parses(node.right)
    return isinstance(node, ast.Call) and last_name(node.func) in _PARSING


def definition_of(span: Span, reach: Reach, flow: Flow) -> Span:
    """Follows a name to its definition, through other names, arguments and flags' defaults."""
    callers = reach.callers
    for _ in range(_LONGEST_CHAIN):
        node = span.node
        if isinstance(node, ast.Call) and last_name(node.func) in ("add_argument", "option"):
            node = next((word for word in node.keywords if word.arg == "default"), node)
        if isinstance(node, ast.keyword):
            span = Span(span.file, node.value)
            continue
        is_name = isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
        links = flow.links(span, callers, reach.node.owner) if is_name else []
        same = [link for link in links if link.kind == "same"]
        if len(same) != 1:
            break
        span, callers = same[0].span, same[0].callers
    return span
