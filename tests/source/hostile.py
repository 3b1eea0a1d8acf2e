"""Programs and configs that are made to exhaust the analysis."""

from torchsleuth.source.limits import MAX_NESTING

_CHAINS = {
    "attributes": lambda n: "x = torch" + ".a" * n,
    "methods": lambda n: "x = torch.ones(2)" + ".abs()" * (n // 2),
    "subscripts": lambda n: "x = torch.ones(2)" + "[:]" * n,
    "sums": lambda n: "x = (torch.ones(2)" + "\n+ 1" * n + ")",
    "powers": lambda n: "x = 2" + " ** 2" * n,
    "signs": lambda n: "x = " + "-" * n + "torch.ones(2)",
    "negations": lambda n: "x = " + "not " * n + "y",
    "choices": lambda n: "x = " + "1 if y else " * n + "2",
    "lambdas": lambda n: "x = " + "lambda: " * n + "1",
    "elifs": lambda n: "if y: x = 0\n" + "".join(f"elif y == {i}: x = {i}\n" for i in range(n)),
    "decorations": lambda n: "@torch" + ".a" * n + "\ndef f(): pass",
}
DEEPEST = {f"deepest_{name}": make(MAX_NESTING - 10) for name, make in _CHAINS.items()}
TOO_DEEP = {
    f"{name}_{depth}": make(depth)
    for name, make in _CHAINS.items()
    for depth in (MAX_NESTING + 10, 5000)
} | {"sums_that_fill_the_stack": _CHAINS["sums"](150_000)}


def _blocks(header, depth):
    return "".join(f"{' ' * i}{header}\n" for i in range(depth)) + " " * depth + "x = x + 1"


def _doubled(first, step, uses):
    """Once written out, and once in loops."""
    return f"x = {first}\n" + f"{step}\n" * 70 + f"{uses}\n" + _doubled_in_loops(first, step, uses)


def _doubled_in_loops(first, step, uses):
    return f"x = {first}\nfor i in range(8):\n for j in range(8):\n  {step}\n{uses}"


# Python itself calls these syntax errors, so they cost only their own statements.
REJECTED = {
    "brackets": "x = " + "[(" * 2500 + ")]" * 2500,
    "blocks": _blocks("if y:", 300),
    "f_strings": "x = " + 'f"{' * 300 + "1" + '}"' * 300,
    "open_f_strings": 'x = f"{(\n' * 3000,
    "open_strings": '\\"""\n' * 3000,
    "open_type_parameters": "def f[\n" * 3000,
    "digits": "x = " + "9" * 50_000,
}
_ON_CONTAINERS = (
    "torch.tensor(x); y = {x: 1}; x == x; x in x; str(x); sorted(x); copy.deepcopy(x)\n"
    "torch.ones(x); torch.ones(2)[x]; torch.cat(x); f(x); z = x if f() else [x]; isinstance(z, x)"
)
HEAVY = {
    "powers": "10**10**10; 9**9**9**9; pow(7, 10**12); math.pow(10, 10**5); 2.0**10**4; 0**-1",
    "shifts": "x = 1 << 10**12; y = 1 >> 10**30; z = 1 << -1; x << x; torch.ones(x, y)",
    "floats": "z = 1e308 * 10; int(z); round(z - z); round(5, -10**9); range(z); 1 % 0; [1] * z",
    "wide_numbers": f"x = 0x{'f' * 9000}; str(x); float(x); x / 3; torch.ones(x).view(x + 1)",
    "factorials": "math.factorial(10**9); math.comb(10**9, 10**8); math.prod(range(1, 10**9))",
    "texts": "x = 'x' * 10**12; y = b'x' * 10**12; 'a'.zfill(10**12); 'a'.center(10**12)",
    "widths": "f'{1:999999999999}'; '%999999999999d' % 1; '{:999999999999}'.format(1)\n"
    "format(1, '999999999999'); f'{1.5:.{10**9}f}'; '%*d' % (10**12, 1)",
    "containers": "x = [0] * 10**12; y = (0, 1) * 10**12; x *= 10**12; bytes(10**12); [*x, *y]",
    "ranges": "r = range(10**15); list(r); sum(r); sorted(r); set(r); dict(zip(r, r)); r[::7]\n"
    "[[i * j for i in r] for j in r]; torch.tensor(r); a, *b = r; random.sample(r, 10**9)",
    "combinations": "r = range(16); list(itertools.product(r, r, r, r, r, r, r, r))\n"
    "list(itertools.product(r, repeat=10**9)); list(itertools.permutations(r))\n"
    "list(itertools.repeat(1, 10**12)); list(itertools.count()); list(itertools.cycle(r))",
    "shapes": "x = torch.zeros(10**30, 10**30); x.view(-1); x.unbind(); x.split(1); list(x)\n"
    "x.chunk(10**12); x.tolist(); torch.arange(10**15).tolist(); torch.eye(10**12).sum(10**12)\n"
    "x.repeat(10**9, 10**9); torch.ones([1] * 10**9); torch.linspace(0, 1, 10**12).view(7, -1)",
    "layers": "x = torch.ones(2, 2, 2); nn.LSTM(2, 2, 10**9).state_dict()\n"
    "nn.Sequential(*[nn.Linear(2, 2)] * 10**9)(x); nn.Conv1d(2, 2, 10**15, dilation=10**15)(x)\n"
    "nn.TransformerEncoder(nn.TransformerEncoderLayer(2, 1), 10**9)(x)",
    "batches": "for x in torch.utils.data.DataLoader(range(10**15), 10**12): x.view(3)",
    "doubling_constants": _doubled("3", "x = x * x", "torch.ones(x)"),
    "doubling_symbols": _doubled("int(f())", "x = x * x + x // 3 + min(x, 4)", "torch.ones(x)"),
    "doubling_sums": _doubled("int(f())", "x = (x + int(f())) * (x + 1)", "torch.ones(x)"),
    "doubling_texts": _doubled("'ab'", "x = f'{x}{x}' + x.replace('a', x) + x.join(x)", "len(x)"),
    "doubling_lengths": _doubled("[1]", "x = [*x, *x] + x; x += x; x.extend(x)", "len(x)"),
    "doubling_lists": _doubled("[1]", "x = [x, x, x]", _ON_CONTAINERS),
    "doubling_tuples": _doubled("(1,)", "x = (x, x, x)", _ON_CONTAINERS),
    "doubling_dictionaries": _doubled("{}", "x = {1: x, 2: x, 3: x}", _ON_CONTAINERS),
    "doubling_ranks": _doubled("torch.ones(1)", "x = x.view(x.shape + x.shape)", "x.sum()"),
    "doubling_indices": _doubled("torch.ones(1, 1, 1).long()", "x = x[x]", "x.sum()"),
    "doubling_graphs": _doubled("nn.Linear(1, 1).bias", "x = x * x + x", "x.backward()"),
    "doubling_choices": _doubled("1", "x = (x, 1) if f() else [x, x]", _ON_CONTAINERS),
    "doubling_modules": _doubled(
        "nn.Linear(1, 1)",
        "x = nn.Sequential(x, x)",
        "x.cuda(); x.state_dict(); x.parameters(); copy.deepcopy(x); x(torch.ones(1))",
    ),
    "doubling_classes": "class A: pass\n"
    + "class B(A): pass\nclass C(A): pass\nclass A(B, C): pass\n" * 70
    + "A().missing",
    "doubling_calls": "def f0(): return torch.ones(1)\n"
    + "".join(f"def f{i + 1}(): return f{i}() + f{i}()\n" for i in range(70))
    + "f25(); f70()",
    "containers_in_themselves": f"x = []\nx.append(x)\n{_ON_CONTAINERS}",
    "a_module_in_itself": "m = nn.Sequential(); m.append(m); m.cuda(); m(m); m.state_dict()",
    "recursion": "def f(n): return f(n) + f(n + 1) + g(n)\ndef g(n): return f(n) * g(n)\nf(1)",
    "recursive_methods": "class A:\n def __getattr__(s, n): return s.b\n"
    " def __iter__(s): yield from s\n def __len__(s): return len(s)\n def __init__(s): A()\n"
    "a = A(); a.a; list(a); len(a); (lambda f: f(f))(lambda f: f(f))",
    "endless_loops": "while True:\n    while 1:\n        x = 1",
    "nested_loops": "x = 0\n" + _blocks("for i in range(16):", 19),
    "nested_whiles": "x = 0\n" + _blocks("while f():", 90),
    "nested_branches": "x = 0\n" + _blocks("if f():", 90),
    "nested_functions": _blocks("def f():", 90),
    "nested_comprehensions": "x = " + "[" * 40 + "1" + " for i in range(16)]" * 40,
    "many_generators": "x = [1" + " for i in range(16)" * 60 + "]",
    "nested_tests": "x = " + "(f() and not " * 60 + "y" + " or f())" * 60 + "\nif x: pass",
    "nested_finally": "".join(f"{' ' * i}try: f()\n{' ' * i}finally:\n" for i in range(60))
    + " " * 60
    + "pass",
    "a_wide_line_in_loops": "for i in range(16):\n for j in range(16):\n  for k in range(16):\n"
    + f"   x = [{'i + j, ' * 10_000}]",
}

_BOMB = "a0: &a0 [1, 1]\n" + "".join(
    f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]\n" for i in range(40)
)
CONFIGS = {
    "aliases.yaml": _BOMB,
    "merges.yaml": _BOMB.replace("[1, 1]", "{a: 1}").replace("[*", "{<<: [*").replace("]", "]}"),
    "itself.yaml": "&a [*a, *a, *a]",
    "deep.yaml": "[" * 20_000,
    "tags.yaml": "a: !!int ''\nb: !!bool 7\nc: !!timestamp x\nd: !!map 1\ne: !!str [1]",
    "control.yaml": "a: \x01",
    "numbers.yaml": f"a: {'9' * 9000}\nb: 0x{'f' * 9000}\nc: 1{':59' * 2000}.5\nd: 2001-13-45",
    "deep.json": "[" * 20_000 + "]" * 20_000,
    "large.json": "[" + "1," * 100_000 + "1]",
    "deep.toml": "a = " + "[" * 20_000,
    "dotted.toml": "a" + ".a" * 30_000 + " = 1",
    "inline.toml": "a = {a" + ".a" * 3000 + " = 1}",
    "keys.toml": "".join(f"[t{i}]\n" + "a = 1\nb = 2\n" for i in range(500)),
    "spaces.ini": "[a]\nb" + " " * 60_000 + "c\n",
    "defaults.ini": "[DEFAULT]\n"
    + "".join(f"k{i}=1\n" for i in range(4000))
    + "".join(f"[{i}]\n" for i in range(4000)),
}
_LOADERS = {
    "yaml": "yaml.safe_load(open({!r}))",
    "json": "json.load(open({!r}))",
    "toml": "tomllib.load(open({!r}))",
    "ini": "configparser.ConfigParser().read({!r})",
}
LOADING = {
    f"loads_{name.replace('.', '_')}": "for i in range(16):\n x = "
    + _LOADERS[name.partition(".")[2]].format(name)
    + "\ntorch.ones(x['a'], x['b'])"
    for name in CONFIGS
}


def as_files(programs):
    modules = "configparser, copy, itertools, json, math, random, tomllib, torch, yaml"
    return {
        f"{name}.py": f"import {modules}\nfrom torch import nn\n{text}\n"
        for name, text in programs.items()
    }
