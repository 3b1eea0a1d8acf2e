"""Changes a program so that it still parses. Changed bytes seldom get past the parser."""

import ast
import copy
from collections import defaultdict

from torchsleuth.source import library, ops  # noqa: F401 - importing them registers the models
from torchsleuth.source.calls import MODELS
from torchsleuth.source.interpreter.builtin import BUILTINS

_EDGES = """(
    0, -1, 1, 2, -7, 0.0, 0.5, -2.5, 1e308, 1e999, -1e999, float("nan"), 10**18, 2**70, 10**400,
    True, None, ..., 1j, "", "a", "cuda", "cuda:x", b"x", (), [], {}, [[]], [0], (1, -1), {1},
    [1, [2]], {"a": 1}, range(0), range(5, 0, -2), slice(0, 0), unknown, len(unknown), torch,
    lambda *a: a, torch.ones(()), torch.ones(0), torch.ones(2, 3), torch.arange(4), torch.long,
    torch.ones(2, 3, 4, 5), torch.ones(3) > 0, torch.nn.Linear(2, 2), (i for i in [1]),
    1 if unknown else None, [1] if unknown else (2, 3), type("A", (), {}),
)"""
EDGES = ast.parse(_EDGES, mode="eval").body.elts
BLOCKS = (
    *("if unknown: pass", "while unknown: pass", "for _ in unknown: pass", "for _ in [0, 1]: pass"),
    *("with torch.no_grad(): pass", "try: pass\nexcept Exception: pass", "try: pass\nfinally: 0"),
    *("def main(*args): pass", "async def main(self): pass", "class Outer: pass"),
)
NAMES = sorted({*MODELS, *BUILTINS})


class Splicer:
    """Takes its statements and expressions from `texts`."""

    def __init__(self, texts):
        nodes = [node for text in texts for node in ast.walk(ast.parse(text))]
        self._statements = [node for node in nodes if isinstance(node, ast.stmt)]
        self._expressions = [node for node in nodes if _is_value(node)]
        self._keywords = sorted({n.arg for n in nodes if isinstance(n, ast.keyword) and n.arg})
        self._neighbours = defaultdict(list)
        for name in NAMES:
            self._neighbours[name.rpartition(".")[0]].append(name.rpartition(".")[2])

    def mutate(self, text, chance):
        tree = ast.parse(text)
        changes = (self._expression, self._arguments, self._callee, self._statement, self._new_call)
        for _ in range(chance.randint(1, 4)):
            chance.choice(changes)(tree, chance)
        return ast.unparse(ast.fix_missing_locations(tree)) + "\n"

    def _value(self, tree, chance):
        own = [node for node in ast.walk(tree) if _is_value(node)]
        if not own or chance.random() < 0.5:
            return copy.deepcopy(chance.choice(EDGES))
        if chance.random() < 0.6:
            return copy.deepcopy(chance.choice(own))
        return _adopted(chance.choice(self._expressions), tree, chance)

    def _expression(self, tree, chance):
        slots = [(items, key) for items, key in _slots(tree) if _is_value(items[key])]
        if slots:
            items, key = chance.choice(slots)
            value = self._value(tree, chance)
            operator = chance.choice(ast.operator.__subclasses__())()
            around = (
                ast.BinOp(items[key], operator, value),
                ast.Subscript(items[key], value, _LOAD),
            )
            items[key] = chance.choice((value, value, *around))

    def _arguments(self, tree, chance):
        if call := _any_call(tree, chance):
            value, index = self._value(tree, chance), chance.randint(0, len(call.args))
            match chance.randrange(5):
                case 0:
                    del call.args[index - 1 : index]
                case 1:
                    call.args[index : index + 1] = [value]
                case 2:
                    call.args[index:] = [ast.Starred(value, _LOAD)]
                case 3:
                    call.keywords.append(ast.keyword(chance.choice([None, *self._keywords]), value))
                case _:
                    call.keywords += (ast.keyword("input", a) for a in call.args[:1])
                    call.args = []

    def _callee(self, tree, chance):
        call = _any_call(tree, chance)
        if call and isinstance(call.func, ast.Attribute):
            families = [words for words in self._neighbours.values() if call.func.attr in words]
            call.func.attr = chance.choice(chance.choice(families or [self._neighbours["Tensor"]]))

    def _new_call(self, tree, chance):
        """Of any function that has a model, so that those which no program uses are reached too."""
        name = chance.choice(NAMES).removeprefix("builtins.").removesuffix(".__init__")
        values = [f"({ast.unparse(self._value(tree, chance))})" for _ in range(4)]
        arguments = ", ".join(values[: chance.randrange(4)])
        owner, _, word = name.rpartition(".")
        package = name.partition(".")[0]
        if word == "forward":
            text = f"import {package}; x = {owner}({arguments})({values[3]})"
        elif package.islower() and owner and package not in ("str", "list", "dict", "ndarray"):
            text = f"import {package}; x = {name}({arguments})"
        else:
            text = f"x = {values[3] + '.' if owner else ''}{word}({arguments})"
        block = chance.choice(_blocks(tree))
        index = chance.randint(0, len(block))
        block[index:index] = ast.parse(text).body

    def _statement(self, tree, chance):
        block = chance.choice(_blocks(tree))
        index = chance.randrange(len(block) or 1)
        match chance.randrange(4):
            case 0:
                block[index : index + 1] = [ast.Pass()]
            case 1:
                chance.shuffle(block)
            case 2:
                (outer,) = ast.parse(chance.choice(BLOCKS)).body
                outer.body += block[index : index + 3]
                block[index : index + 3] = [outer]
            case _:
                block.insert(index, _adopted(chance.choice(self._statements), tree, chance))


_LOAD = ast.Load()


def _is_value(node):
    is_part = isinstance(node, ast.Starred | ast.Slice | ast.FormattedValue)
    is_read = isinstance(getattr(node, "ctx", _LOAD), ast.Load)
    return isinstance(node, ast.expr) and is_read and not is_part


def _slots(tree):
    """Each place that holds a node, as a container and a key."""
    for node in ast.walk(tree):
        for field, value in () if isinstance(node, ast.JoinedStr) else ast.iter_fields(node):
            if isinstance(value, list):
                yield from ((value, index) for index in range(len(value)))
            elif field != "format_spec":
                yield vars(node), field


def _blocks(tree):
    return [node.body for node in ast.walk(tree) if isinstance(getattr(node, "body", 0), list)]


def _any_call(tree, chance):
    return chance.choice([node for node in ast.walk(tree) if isinstance(node, ast.Call)] or [None])


def _adopted(donor, tree, chance):
    """A copy that uses the program's own variables."""
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    known = {name.id for name in names} | {"torch"}
    variables = [name.id for name in names if isinstance(name.ctx, ast.Store)]
    donor = copy.deepcopy(donor)
    for node in ast.walk(donor) if variables else ():
        if isinstance(node, ast.Name) and node.id not in known and chance.random() < 0.7:
            node.id = chance.choice(variables)
    return donor
