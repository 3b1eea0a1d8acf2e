"""Turns a template such as `x.sum({dim})` into seeded random programs that assign `result`.

Braces hold Python that is evaluated when the program is written. The names in `_VARIABLES` are
defined before the template if it mentions them, with related shapes that now and then disagree.
"""

import math
import random
import re

IMPORTS = """import einops
import einops.layers.torch as layers
import numpy as np
import torch
import torch.distributions as D
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import rnn
"""
DTYPES = ["float32"] * 6 + ["float64", "int64", "int64", "int32", "uint8", "bool"]
_VARIABLES = {
    "x": "{tensor(*shape)}",
    "y": "{tensor(*related)}",
    "f": "{floats(*shape)}",
    "g": "{floats(*related)}",
    "mask": "torch.rand({related}) > 0.5",
    "a": "{array(*shape)}",
    "b": "{array(*related)}",
    "s": "{scalar(pick(1, 2, 3), 'int64')}",
    "r": "{scalar(pick(0.5, 2.0), pick('float64', 'float64', 'float32'))}",
    "v": "np.array({pick([1], [2, 1], [1, 3, 2])})",
    "rng": "np.random.default_rng(0)",
}


class Writer:
    """With `hides`, some operands and sizes pass through `hide`, which the analysis cannot see."""

    def __init__(self, seed, hides):
        self._hides = hides
        self._random = chance = random.Random(seed)
        self.shape = tuple(
            chance.choice([1, 2, 3, 4]) for _ in range(chance.choice([0, 1, 2, 2, 3, 3, 4]))
        )
        self.rank, self.numel = len(self.shape), math.prod(self.shape)
        kept = self.shape[chance.choice([0, 0, 1]) :]
        self.related = tuple(1 if chance.random() < 0.15 else self.near(size) for size in kept)
        self.dim, self.other_dim = (
            self.near(chance.randint(-self.rank, max(self.rank - 1, 0))) for _ in "12"
        )
        self.size = self.shape[self.dim] if -self.rank <= self.dim < self.rank else 2
        self.B, self.C, self.K = chance.randint(1, 3), chance.randint(2, 4), chance.randint(2, 5)
        self.T, self.H, self.W = (chance.randint(3, 9) for _ in "THW")
        self.flag = chance.random() < 0.5

    def pick(self, *options):
        return self._random.choice(options)

    def near(self, size):
        """Mostly the size itself."""
        return size + (self._random.random() < 0.1)

    def shuffled(self, items):
        return tuple(self._random.sample(list(items), len(items)))

    def tensor(self, *shape, dtype=None):
        dtype = dtype or self.pick(*DTYPES)
        is_turned = len(shape) > 1 and self._random.random() < 0.3
        sizes = (*shape[:-2], shape[-1], shape[-2]) if is_turned else shape
        if self._hides and self._random.random() < 0.5:
            sizes = f"({''.join(self.pick(f'{size}, ', f'n{size}, ') for size in sizes)})"
        if "float" in dtype:
            grad = self.pick("", ", requires_grad=True")
            text = f"torch.{self.pick('rand', 'randn')}({sizes}, dtype=torch.{dtype}{grad}).clone()"
        else:
            low = self.pick(0, 1) if dtype in ("uint8", "bool") else self.pick(-2, 0, 1)
            text = f"torch.randint({low}, 4, {sizes}).to(torch.{dtype})"
        return self._hidden(f"{text}.transpose(-1, -2)" if is_turned else text, "torch.as_tensor")

    def floats(self, *shape):
        return self.tensor(*shape, dtype=self.pick(*["float32"] * 18, "float64", "int64"))

    def labels(self, high, *shape):
        return f"torch.randint({high}, {shape}){self.pick(*[''] * 9, '.float()')}"

    def array(self, *shape):
        dtype = self.pick(*DTYPES).replace("bool", "bool_")
        drawn = f"np.random.uniform({self.pick(0, 1)}, 4, {shape})"
        return self._hidden(f"np.array({drawn}, dtype=np.{dtype})", "np.asarray")

    def scalar(self, value, dtype):
        array = f"np.array([{value}], np.{dtype})"
        forms = ("np.prod({})", "{}[0]", "{}.max()", "{}.sum() + 0", "{}.squeeze()")
        direct = (f"np.{dtype}({value})", f"np.prod([1, {value}])", f"np.abs({value})")
        given = self._hidden(array, "np.asarray")
        return self.pick(*direct, *(form.format(given) for form in forms))

    def _hidden(self, text, conversion):
        forms = ("{}", "{}", "hide({})", f"{conversion}(hide({{}}))", "({} * hide(1))")
        return self.pick(*forms).format(text) if self._hides else text

    def fill(self, template):
        names = {name: getattr(self, name) for name in dir(self) if not name.startswith("_")}
        return eval(f"f'''{template}'''", names)


def write_program(template, seed, hides=False):
    """All but the last statement of a template, split at `; `, is set-up."""
    writer = Writer(f"{template} {seed}", hides)
    *statements, last = writer.fill(template).split("; ")
    words = set(re.findall(r"(?<![.\w'\"])\w+(?![=\w])", " ".join((*statements, last))))
    used = [f"{name} = {writer.fill(text)}" for name, text in _VARIABLES.items() if name in words]
    body = "\n".join((*used, *statements, f"result = {last}", ""))
    sizes = sorted(set(re.findall(r"\bn(\d+)\b", body)))
    return "".join(f"n{size} = int(hide({size}))\n" for size in sizes) + body
