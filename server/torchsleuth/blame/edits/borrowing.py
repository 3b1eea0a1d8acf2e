"""Edits that copy what other lines do with the same variable or call."""

from __future__ import annotations

import ast
import builtins
from collections import defaultdict
from collections.abc import Iterator

from torchsleuth.blame.site import Candidate, Site
from torchsleuth.provenance.arithmetic import spelling
from torchsleuth.provenance.index import FileIndex, last_name
from torchsleuth.source.values import Span

_Use = tuple[FileIndex, ast.AST, ast.AST]
_MOST_USES = 6
_LONGEST_ADDITION = 48
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv)
_RESHAPING = frozenset(
    (
        *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "transpose", "t"),
        *("permute", "movedim", "expand", "expand_as", "view_as", "repeat", "repeat_interleave"),
        *("mean", "sum", "argmax", "gather", "index_select", "narrow"),
    )
)


def borrowed_steps(site: Site) -> Iterator[Candidate]:
    """Adds a reshaping call or an index that other lines apply to the same name or method."""
    for candidate, use in _borrowed(site):
        if not isinstance(use, ast.BinOp) and site.number is None:
            yield candidate


def borrowed_terms(site: Site) -> Iterator[Candidate]:
    return (candidate for candidate, use in _borrowed(site) if isinstance(use, ast.BinOp))


def _borrowed(site: Site) -> Iterator[tuple[Candidate, ast.AST]]:
    if not site.is_read or site.reach.is_condition or not (key := _key(site.node)):
        return
    scope, seen = site.index.scopes[site.node], set[str]()
    uses = sorted(_uses(site).get(key, ()), key=lambda use: use[0].scopes[use[1]] is not scope)
    for index, use, inner in uses:
        whole, part = index.syntax.text_of(use), index.syntax.text_of(inner)
        start = vars(inner)["col_offset"] - vars(use)["col_offset"]
        text = whole[:start] + site.operand(site.node, use) + whole[start + len(part) :]
        is_done = site.parent is use or (site.parent and site.index.parents.get(site.parent) is use)
        if is_done or text in seen or whole[start:].find(part) or len(seen) >= _MOST_USES:
            continue
        own = set(ast.walk(inner))
        names = (node for node in ast.walk(use) if node not in own and spelling(node))
        if len(whole) - len(part) <= _LONGEST_ADDITION and all(_is_known(n, site) for n in names):
            seen.add(text)
            traits = {"borrowed"}
            traits |= {"same_operand"} if part == site.span.text else set()
            traits |= {"same_function"} if index.scopes[use] is scope else set()
            traits |= {"borrowed_term"} if isinstance(use, ast.BinOp) else set()
            yield site.replaced(text, traits), use


def _key(node: ast.AST) -> tuple[type, str] | None:
    named = node.func if isinstance(node, ast.Call) else node
    named = node.value if isinstance(node, ast.Subscript) else named
    kind = ast.Name if named is node else type(node)
    return (kind, last_name(named)) if last_name(named) else None


def _uses(site: Site) -> dict[object, list[_Use]]:
    """Indexes the one-line expressions that transform an operand, by that operand's key."""
    if _uses not in site.cut.memory:
        found: dict[object, list[_Use]] = defaultdict(list)
        for index in map(site.cut.flow.index.of, site.cut.paths):
            for node in index.parents:
                for inner in _operands(node):
                    if vars(node)["lineno"] == vars(node)["end_lineno"]:
                        found[_key(inner)].append((index, node, inner))
        site.cut.memory[_uses] = found
    return site.cut.memory[_uses]  # type: ignore[no-any-return]


def _operands(node: ast.AST) -> tuple[ast.AST, ...]:
    if type(node) not in (ast.BinOp, ast.Call, ast.Subscript):
        return ()
    match node:
        case ast.BinOp(left, sign, right) if isinstance(sign, _ARITHMETIC):
            return left, right
        case ast.Call(ast.Attribute(receiver, name)) if name in _RESHAPING:
            return (receiver,)
        case ast.Subscript(owner, _, ast.Load()) if last_name(owner) != "shape":
            return (owner,)
    return ()


def _is_known(name: ast.AST, site: Site) -> bool:
    """Whether a name that another line uses is also defined at the site."""
    if isinstance(name, ast.Attribute) and spelling(name.value) == "self":
        return any(isinstance(node, ast.Attribute) for node in site.index.members[name.attr])
    return not isinstance(name, ast.Name) or _is_bound(name.id, site.node, site.index)


def _is_bound(name: str, at: ast.AST, index: FileIndex) -> bool:
    return name in vars(builtins) or name in index.syntax.imports or _is_variable(name, at, index)


def _is_variable(name: str, at: ast.AST, index: FileIndex) -> bool:
    around = set(index.ancestors(at))
    functions = (node for node in around if isinstance(node, ast.FunctionDef))
    if any(getattr(node, "arg", "") == name for f in functions for node in ast.walk(f.args)):
        return True
    stores = (node for node in index.names[name] if isinstance(vars(node)["ctx"], ast.Store))
    line = vars(at)["lineno"]
    return any(index.scopes[node] in around and vars(node)["lineno"] < line for node in stores)


def namesakes(site: Site) -> Iterator[Candidate]:
    """Gives a keyword argument the variable or attribute of the same name, as in `dim=self.dim`."""
    keyword = site.parent
    if isinstance(keyword, ast.keyword) and keyword.arg and site.is_read:
        own = {spelling(node) for node in ast.walk(site.node)}
        options = list(_called(keyword.arg, site.node, site.index))
        for text in options[:1] if own.isdisjoint(options) else ():
            unused = ["unused_name"] * _is_idle(text, site.node, site.index)
            yield site.replaced(text, {"namesake", *unused})


def omitted_arguments(site: Site) -> Iterator[Candidate]:
    """Passes an argument that was left at its default, if the caller has a value of that name."""
    call, reading = site.omitting_call, site.reach.previous
    name = spelling(reading.span.node) if reading else ""
    if not (name and call and isinstance(call.node, ast.Call)):
        return
    index, given = site.cut.flow.index.of(call.file.path), [*call.node.args, *call.node.keywords]
    if not given or any(word.arg == name for word in call.node.keywords):
        return
    last = max(given, key=call.file.location)
    for text in list(_called(name, call.node, index))[:1]:
        traits = {"argument_added", *["unused_name"] * _is_idle(text, call.node, index)}
        longer = f"{call.file.text_of(last)}, {name}={text}"
        place, title = call.location, f"Pass `{name}={text}`"
        yield Candidate(Span(call.file, last), longer, frozenset(traits), place=place, title=title)


def _is_idle(text: str, at: ast.AST, index: FileIndex) -> bool:
    """Whether nothing reads the attribute, or the variable of the function."""
    if text.startswith("self."):
        return not index.attributes_read[text.removeprefix("self.")]
    own = (node for node in index.names[text] if index.scopes[node] is index.scopes[at])
    return not any(isinstance(vars(node)["ctx"], ast.Load) for node in own)


def _called(name: str, at: ast.AST, index: FileIndex) -> Iterator[str]:
    """Yields `name` and `self.name`, each if it is defined at `at`."""
    if _is_variable(name, at, index):
        yield name
    home = next((node for node in index.ancestors(at) if isinstance(node, ast.ClassDef)), None)
    members = (node for node in index.members[name] if spelling(node) == f"self.{name}")
    if home and any(home in index.ancestors(member) for member in members):
        yield f"self.{name}"
