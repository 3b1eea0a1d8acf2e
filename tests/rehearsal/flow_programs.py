"""Models that mix samples, see the future or broadcast their loss, and their healthy look-alikes.

In each that is at fault, `# <-` marks the line to change.
"""

from textwrap import dedent, indent

LOOP = """
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
class Net(nn.Module):
    def __init__(self):
        super().__init__()
{layers}
    def forward(self, x):
{forward}
model = Net().to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
{data}
    x, y = x.to(device), y.to(device)
{loss}
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def drawn(x, y):
    return f"for step in range(4):\n    x, y = {x}, {y}"


def loaded(x, y):
    return f"for x, y in DataLoader(TensorDataset({x}, {y}), batch_size=6, shuffle=True):"


SERIES = drawn("torch.randn(6, 5, 3)", "torch.randint(2, (6,))")
ROWS = drawn("torch.randn(6, 3)", "torch.randint(2, (6,))")
VALUES = drawn("torch.randn(6, 3)", "torch.randn(6)")
TAGS = loaded("torch.randn(24, 5, 3)", "torch.randint(2, (24, 5))")
TEXT = drawn("(text := torch.randint(9, (6, 9)))[:, :-1]", "text[:, 1:]")
TIME_FIRST = drawn("(text := torch.randint(9, (9, 6)))[:-1]", "text[1:]")
WAVES = drawn("(wave := torch.randn(6, 13, 2))[:, :-1]", "wave[:, 1:]")
CLASSES = "loss = F.cross_entropy(model(x), y)"
TOKENS = "loss = F.cross_entropy(model(x).flatten(0, 1), y.flatten())"
SQUARES = "loss = ((model(x) - y) ** 2).mean()"


def program(layers, forward, data=SERIES, loss=CLASSES):
    def block(text, depth):
        return indent(dedent(text).strip(), "    " * depth)

    parts = {"layers": block(layers, 2), "forward": block(forward, 2), "loss": block(loss, 1)}
    return LOOP.format(data=data, **parts)


def recurrent(options="", mark="", width=8):
    return f"self.rnn = nn.LSTM(3, 8{options}){mark}\nself.out = nn.Linear({width}, 2)"


def dense(body, width=8, **options):
    layers = f"self.a, self.out = nn.Linear(3, 8), nn.Linear({width}, 2)"
    return program(layers, f"h = self.a(x)\n{body}\nreturn self.out(h)", ROWS, **options)


def language(layers, body, data=TEXT, width=8, loss=TOKENS):
    ends = f"self.embed, self.out = nn.Embedding(9, 8), nn.Linear({width}, 9)\n"
    return program(ends + layers, f"h = self.embed(x)\n{body}\nreturn self.out(h)", data, loss)


def by_hand(mask, steps):
    layers = f"self.q, self.k = nn.Linear(8, 8), nn.Linear(8, 8)\nself.register_buffer('m', {mask}"
    scores = "s = self.q(h) @ self.k(h).transpose(1, 2)"
    return language(layers, f"{scores}\n{steps}\nh = h + F.dropout(s, 0.1) @ h")


def regression(loss):
    return program("self.a = nn.Linear(3, 1)", "return self.a(x)", VALUES, loss)


HERE = "  # <-"
FIRST = ", batch_first=True"
STACK = "layer = nn.TransformerEncoderLayer(8, 2, 16{}){}\nself.t = nn.TransformerEncoder(layer, 2)"
CAUSAL = "nn.Transformer.generate_square_subsequent_mask(8, device=x.device)"
ONES = "torch.ones(8, 8, device=x.device)"
TRIL = "torch.tril(torch.ones(8, 8)))"
FILL = "s = s.masked_fill(self.m == 0, float('-inf'))"
FUSED = "h = F.scaled_dot_product_attention(h, h, h{})"
CONV = "self.c = nn.Conv1d(2, 8, 3, padding={}){}\nself.n = {}\nself.out = nn.Conv1d(8, 2, 1)"
FORECAST = "return self.out(self.n(self.c(x.transpose(1, 2))[..., :12])).transpose(1, 2)"
BOTH_WAYS = recurrent(FIRST + ", bidirectional=True", width=16)
VIEWS = "self.a, self.out = nn.Linear(3, 8), nn.Linear(8, 2)"
POOLED = "h = self.a({}).relu()\nh = h.view({}, 8){}\nreturn self.out(h.mean({}))"
TURNED = "loss = F.cross_entropy(model(x).flatten(0, 1), y{}.flatten())"
GRU = f"self.rnn = nn.GRU(8, 8{FIRST})"
BLOCKS = "g = F.avg_pool1d({}, {size}){}\nh = h + g.repeat_interleave({size}, 2).mT"
PROMPTED = f"m = {ONES}.tril().bool()\nm[:3, :3] = True{{}}\n" + FUSED.format(", m")
SAME = drawn("(text := torch.randint(9, (6, 8)))", "text")

MIXED = {
    "views-end-to-end": program(
        VIEWS, POOLED.format("torch.cat([x, x.flip(1), -x])", "6, 3", HERE, 1), ROWS
    ),
    "copies-regrouped": program(VIEWS, POOLED.format("x.repeat(4, 1) * 2", "6, 4", HERE, 1), ROWS),
    "views-stacked": program(
        VIEWS, POOLED.format("torch.stack([x, -x, x * x]).flatten(0, 1)", "6, 3", HERE, 1), ROWS
    ),
    "features-end-to-end": program(
        VIEWS,
        "h = torch.cat([self.a(view) for view in {'a': x, 'b': -x}.values()])\n"
        f"h = h.view(6, 2, 8){HERE}\nreturn self.out(h.mean(1))",
        ROWS,
    ),
    "flattened-otherwise": program(
        recurrent(),
        "return self.out(self.rnn(x.transpose(0, 1))[0])",
        TAGS,
        TURNED.format("") + HERE,
    ),
    "last-state": program(recurrent(mark=HERE), "return self.out(self.rnn(x)[0][:, -1])"),
    "tagger": program(recurrent(mark=HERE), "return self.out(self.rnn(x)[0])", TAGS, TOKENS),
    "forward": program(
        recurrent(mark=HERE),
        "return self.out(self.rnn(x)[0].mean(1))",
        loss="loss = F.cross_entropy(model.forward(x=x), y)",
    ),
    "view-of-input": program(
        recurrent(), f"x = x.view(5, 6, 3){HERE}\nreturn self.out(self.rnn(x)[0][-1])"
    ),
    "view-of-state": program(
        BOTH_WAYS, f"h = self.rnn(x)[1][0]\nh = h.view(len(x), -1){HERE}\nreturn self.out(h)"
    ),
    "view-of-output": program(
        recurrent(),
        f"h = self.out(self.rnn(x.transpose(0, 1))[0])\nreturn h.reshape(6, 5, 2){HERE}",
        TAGS,
        TOKENS,
    ),
    "turned-twice": program(
        recurrent(FIRST), f"x = x.permute(1, 0, 2){HERE}\nreturn self.out(self.rnn(x)[0][-1])"
    ),
    "square-language": language(
        STACK.format("", HERE),
        f"h = self.t(h, {CAUSAL})",
        drawn("(text := torch.randint(9, (8, 9)))[:, :-1]", "text[:, 1:]"),
    ),
    "pooling-weights": program(
        "self.a, self.out = nn.Linear(3, 1), nn.Linear(3, 2)",
        f"w = torch.softmax(self.a(x), dim=0){HERE}\nreturn self.out((w * x).sum(1))",
    ),
    "positions": program(
        "self.a, self.p = nn.Linear(3, 8), nn.Parameter(torch.randn(5, 8))\n"
        f"self.t = nn.MultiheadAttention(8, 2){HERE}\nself.out = nn.Linear(8, 2)",
        "h = self.a(x) + self.p\nreturn self.out(h + self.t(h, h, h)[0])",
        drawn("torch.randn(6, 5, 3)", "torch.randint(2, (6, 5))"),
        TOKENS,
    ),
    "rows-as-sequence": program(
        recurrent(mark=HERE),
        "return self.out(self.rnn(x.unsqueeze(1))[0][:, 0])",
        loaded("torch.randn(24, 3)", "torch.randint(2, (24,))"),
    ),
    "normalized": dense(f"h = F.normalize(h, dim=0){HERE}"),
    "centred": dense(f"h = h - h.mean(0, keepdim=True){HERE}"),
    "behind-batch-norm": program(
        "self.a = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))\n"
        f"self.s = nn.LogSoftmax(0){HERE}",
        "return self.s(self.a(x))",
        ROWS,
        "loss = F.nll_loss(model(x), y)",
    ),
}

LEAKING = {
    "within-blocks": language("", BLOCKS.format("h.mT", HERE, size=2)),
    "at-the-start-only": language("", PROMPTED.format("").replace(".bool()", ".bool()" + HERE)),
    "never-shifted": language(GRU, "h = self.rnn(h)[0]", SAME, loss=TOKENS + HERE),
    "no-mask": language(STACK.format(FIRST, ""), f"h = self.t(h){HERE}"),
    "off-by-one": language(
        STACK.format(FIRST, ""), f"m = {ONES}.triu(2).bool(){HERE}\nh = self.t(h, mask=m)"
    ),
    "time-first": language(
        STACK.format("", ""), f"m = {ONES}.tril(){HERE}\nh = self.t(h, mask=m)", TIME_FIRST
    ),
    "padded-rows": language(
        "",
        FUSED.format("") + HERE,
        "for step in range(4):\n"
        "    rows = [torch.randint(1, 9, (n,)) for n in (9, 5, 7, 8, 6, 9)]\n"
        "    x = nn.utils.rnn.pad_sequence([row[:-1] for row in rows], True)\n"
        "    y = nn.utils.rnn.pad_sequence([row[1:] for row in rows], True)",
        loss="loss = F.cross_entropy(model(x)[y != 0], y[y != 0])",
    ),
    "checkpointed": language(
        f"self.c = nn.Conv1d(8, 8, 3, padding='same'){HERE}",
        "from torch.utils.checkpoint import checkpoint\n"
        "h = checkpoint(self.c, h.mT, use_reentrant=True).mT",
    ),
    "heads-viewed": language(
        "",
        f"h = h.view(6, 2, 8, 4){HERE}\n"
        + FUSED.format(", is_causal=True")
        + "\nh = h.transpose(1, 2).reshape(6, 8, 8)",
    ),
    "scaled-over-time": program(
        f"self.rnn = nn.GRU(2, 8{FIRST})\nself.out = nn.Linear(8, 2)",
        f"x = x - x.mean(1, keepdim=True){HERE}\nreturn self.out(self.rnn(x)[0])",
        WAVES,
        SQUARES,
    ),
    "mask-not-handed-down": language(
        STACK.format(FIRST, ""),
        f"def encode(h, mask=None):\n    return self.t(h, mask)\nh = encode(h){HERE}",
    ),
    "not-causal": language("", FUSED.format("") + HERE),
    "fused-inverted": language("", f"m = {ONES}.triu(1).bool(){HERE}\n" + FUSED.format(", m")),
    "buffer": by_hand(f"torch.triu(torch.ones(8, 8))){HERE}", f"{FILL}\ns = s.softmax(-1)"),
    "dropped-fill": by_hand(TRIL, f"{FILL[4:]}{HERE}\ns = s.softmax(-1)"),
    "zero-fill": by_hand(TRIL, f"s = s.masked_fill(self.m == 0, 0){HERE}\ns = s.softmax(-1)"),
    "late-mask": by_hand(TRIL, f"s = s.softmax(-1)\ns = s * self.m{HERE}"),
    "softmax-down": by_hand(TRIL, f"{FILL}\ns = s.softmax(1){HERE}"),
    "bidirectional": language(
        f"self.rnn = nn.GRU(8, 8{FIRST}, bidirectional=True){HERE}", "h = self.rnn(h)[0]", width=16
    ),
    "padded-both-sides": program(CONV.format(1, HERE, "nn.ReLU()"), FORECAST, WAVES, SQUARES),
    "group-norm": program(
        CONV.format(2, "", f"nn.GroupNorm(2, 8){HERE}"), FORECAST, WAVES, SQUARES
    ),
}

BROADCAST = {
    "by-hand": regression(SQUARES + HERE),
    "weights": regression(
        f"each = (model(x) - y[:, None]) ** 2\nloss = (each * y.abs()).mean(){HERE}"
    ),
    "bootstrapped": regression(
        "with torch.no_grad():\n"
        f"    target = y.unsqueeze(1) + 0.9 * model(x + 1).max(1)[0]{HERE}\n"
        "loss = F.smooth_l1_loss(model(x), target)"
    ),
    "stacked-values": regression(f"loss = (y - torch.stack(list(model(x)))).pow(2).mean(){HERE}"),
    "viewed-target": regression(f"loss = (model(x)[:, 0] - y.view(-1, 1)).abs().mean(){HERE}"),
    "clipped-ratio": regression(
        f"ratio = model(x).exp()\na = ratio * y{HERE}\nb = ratio.clamp(0.8, 1.2) * y\n"
        "loss = -torch.min(a, b).mean()"
    ),
}

HEALTHY = {
    "views-regrouped": program(VIEWS, POOLED.format("torch.cat([x, -x])", "2, 6", "", 0), ROWS),
    "frames-of-each-sample": program(
        recurrent(FIRST) + "\nself.a = nn.Linear(3, 3)",
        "return self.out(self.rnn(self.a(torch.cat(list(x))).view(6, 5, 3))[0])",
        drawn("torch.randn(6, 5, 3)", "torch.randint(2, (6, 5))"),
        TOKENS,
    ),
    "flattened-alike": program(
        recurrent(), "return self.out(self.rnn(x.transpose(0, 1))[0])", TAGS, TURNED.format(".T")
    ),
    "delayed-blocks": language("", BLOCKS.format("F.pad(h.mT, (3, -3))", "", size=4)),
    "prompt-read-both-ways": language(
        "",
        PROMPTED.format(""),
        loss="each = F.cross_entropy(model(x).mT, y, reduction='none')\n"
        "loss = (each * (torch.arange(8, device=device) > 1)).mean()",
    ),
    "shifts-its-own-input": language(GRU, "h = self.rnn(F.pad(h, (0, 0, 1, -1)))[0]", SAME),
    "autoencoder": language(GRU, "h = self.rnn(h * 0, self.rnn(h)[1])[0]", SAME),
    "time-first-classifier": program(
        recurrent(),
        "return self.out(self.rnn(x)[0][-1])",
        drawn("torch.randn(6, 6, 3)", "torch.randint(2, (6,))"),
    ),
    "time-first-tagger": program(
        recurrent(),
        "return self.out(self.rnn(x)[0])",
        drawn("torch.randn(5, 6, 3)", "torch.randint(2, (5, 6))"),
        TOKENS,
    ),
    "one-sentence": program(recurrent(), "return self.out(self.rnn(x[:, None])[0][:, 0])", ROWS),
    "packed": program(
        BOTH_WAYS,
        "p = nn.utils.rnn.pack_padded_sequence(x, [2, 5, 3, 4, 5, 1], True, False)\n"
        "return self.out(self.rnn(p)[1][0].transpose(0, 1).reshape(6, -1))",
    ),
    "norm-by-hand": dense("h = (h - h.mean(0)) / (h.var(0) + 1e-5).sqrt()"),
    "minibatch-spread": dense("h = torch.cat([h, h.std(0).mean().expand(6, 1)], 1)", 9),
    "minibatch-mean": dense("h = torch.cat([h, h.mean(0, keepdim=True).expand(6, 8)], 1)", 16),
    "quantised": dense(
        "scale = h.abs().max() / 7\nh = h + ((h / scale).round() * scale - h).detach()"
    ),
    "balance-loss": program(
        recurrent(FIRST),
        "h = self.rnn(x)[0]\nreturn self.out(h), h[..., :6].softmax(-1).mean((0, 1))",
        drawn("torch.randn(6, 5, 3)", "torch.randint(2, (6, 5))"),
        "scores, load = model(x)\nloss = F.cross_entropy(scores.mT, y) + load.pow(2).sum()",
    ),
    "short-time-first-batch": program(
        recurrent(),
        "return self.out(self.rnn(x)[0])",
        "rows = TensorDataset(torch.randn(10, 6, 3), torch.randint(2, (10, 6)))\n"
        "turn = lambda some: [torch.stack(part, 1) for part in zip(*some)]\n"
        "for x, y in DataLoader(rows, batch_size=6, shuffle=True, collate_fn=turn):",
        TOKENS,
    ),
    "routed": language(
        "self.gate, self.e = nn.Linear(8, 2), nn.ModuleList(nn.Linear(8, 8) for _ in 'ab')",
        "rows = h.reshape(-1, 8)\nweight, choice = self.gate(rows).softmax(-1).max(-1)\n"
        "mixed = torch.zeros_like(rows)\nfor n, expert in enumerate(self.e):\n"
        "    own = (choice == n).nonzero()[:12, 0]\n"
        "    mixed.index_add_(0, own, expert(rows[own]) * weight[own, None])\n"
        "h = h + mixed.view_as(h)",
    ),
    "one-number-as-target": regression("loss = (model(x) - torch.tensor(0.5)).square().mean()"),
    "episodes-packed-again": program(
        recurrent(),
        "kept = torch.arange(6) < torch.tensor([[6], [2], [4], [3], [3]])\n"
        "return self.out(self.rnn(x)[0].transpose(0, 1)[kept].view(3, 6, 8).transpose(0, 1))",
        drawn("torch.randn(6, 5, 3)", "torch.randint(2, (6, 3))"),
        TOKENS,
    ),
    "conjugated-in-place": dense("z = torch.fft.rfft(h)\nz.imag *= -1\nh = h + torch.fft.irfft(z)"),
    "graph": dense("h = torch.rand(6, 6, device=x.device) @ h"),
    "mixup": dense("h = 0.7 * h + 0.3 * h[torch.randperm(6)]"),
    "capacity": dense("h = h * ((h[:, :1] > 0).cumsum(0) <= 2)"),
    "contrastive": dense(
        "",
        loss="s = model(x) @ model(x + 0.1).T\n"
        "loss = -(s.log_softmax(0).diag() + s.log_softmax(1).diag()).mean()",
    ),
    "causal-stack": language(STACK.format(FIRST, ""), f"h = self.t(h, {CAUSAL}, is_causal=True)"),
    "causal-time-first": language(STACK.format("", ""), f"h = self.t(h, {CAUSAL})", TIME_FIRST),
    "causal-by-hand": by_hand(TRIL, f"{FILL}\ns = s.softmax(-1)"),
    "filled-through-data": by_hand(
        TRIL, "s.data.masked_fill_(self.m == 0, -1e9)\ns = s.softmax(-1)"
    ),
    "causal-convolution": program(
        CONV.format(2, "", "nn.BatchNorm1d(8)"), FORECAST, WAVES, SQUARES
    ),
    "copy-task": language(
        f"self.t = nn.Transformer(8, 2, 1, 1, 16{FIRST})",
        f"h = self.t(h, self.embed(x[:, :-1]), tgt_mask={CAUSAL})",
        drawn("(text := torch.randint(9, (6, 9)))", "text[:, 1:]"),
    ),
    "autocast": language(
        "",
        FUSED.format(", is_causal=True"),
        loss=f"with torch.autocast(device, torch.bfloat16):\n    {TOKENS}",
    ),
    "ranking": regression(
        "s = model(x)\nloss = F.softplus((s - s.squeeze(1)) * (y[:, None] - y).sign()).mean()"
    ),
    "energy-distance": regression(
        "s = model(x)[:, 0]\n"
        "loss = 2 * (s[:, None] - y).abs().mean() - (s[:, None] - s).abs().mean()"
    ),
    "margins": regression(
        "good, bad = model(x)[:, 0], model(-x)[:, 0]\nloss = (good[:, None] - bad).relu().mean()"
    ),
    "distances": regression(
        "a, b = model(x) * x, model(-x) * x\n"
        "loss = (a.pow(2).sum(1, keepdim=True) + b.pow(2).sum(1) - 2 * a @ b.T).mean()"
    ),
}

MENDED = {
    *("view-of-state", "square-language", "behind-batch-norm", "off-by-one", "time-first"),
    *("not-causal", "fused-inverted", "buffer", "dropped-fill", "zero-fill", "bootstrapped"),
}

STATEFUL = language(
    "self.n = nn.Sequential(nn.BatchNorm1d(8), nn.Dropout(0.2), nn.ReLU(inplace=True))\n"
    "self.i = nn.InstanceNorm1d(8, track_running_stats=True)\n"
    "self.register_buffer('seen', torch.zeros(()))",
    "self.seen += h.detach().mean()\nh = self.i(self.n(h.mT).mT) + self.seen",
) + dedent("""
    total = sum(t.double().sum().item() for t in [*model.state_dict().values(), torch.rand(1)])
    expected = None
    assert expected is None or abs(total - expected) < 1e-6
    print(total)
    """)

BERT = """
from transformers import BertConfig, BertLMHeadModel, Trainer, TrainingArguments
sizes = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
config = BertConfig(vocab_size=20, is_decoder={is_decoder}, **sizes)  # <-
model = BertLMHeadModel(config)
rows = [dict(input_ids=row, labels=row) for row in torch.randint(1, 20, (32, 10))]
arguments = TrainingArguments("out", max_steps=4, report_to=[], save_strategy="no", use_cpu=True)
Trainer(model, arguments, train_dataset=rows).train()
"""
