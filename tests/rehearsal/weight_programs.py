"""Ways in which weights fail to learn, and healthy programs that look like them.

In a faulty one, `# here` marks the line to change.
"""

HEAD = """
import copy
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import SGD, Adam
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8))
        self.head = nn.Linear(8, 1)

    def forward(self, x):
        return self.head(self.body(x))


def batches(count=12):
    return [(x, x[:, :1].sin()) for x in torch.randn(count, 16, 4)]


model = Net()
"""
BUILT = "optimizer = Adam(model.parameters(), lr=0.01)"
STEP = "optimizer.zero_grad()\nloss.backward()\noptimizer.step()"
LOSS = "loss = F.mse_loss(model(x), y)"
HERE = "  # here"


def program(setup=BUILT, loss=LOSS, step=STEP):
    body = "".join(f"    {line}\n" for line in f"{loss}\n{step}".splitlines())
    return f"{HEAD}{setup}\nfor x, y in batches():\n{body}"


def features(text, setup=BUILT):
    return program(setup, f"{text}\nloss = F.mse_loss(model.head(h), y)")


def gan(second="Adam(critic.parameters())", fake="fake", step="opt_d.step()", mark=""):
    return program(
        "critic = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1))\n"
        f"opt_g = Adam(model.parameters())\nopt_d = {second}",
        "fake = model(x)\nopt_d.zero_grad()\n"
        "loss_d = F.softplus(critic(fake.detach())).mean() + F.softplus(-critic(y)).mean()\n"
        f"loss_d.backward(){mark}\n{step}\nscore = critic({fake}\n)",
        "opt_g.zero_grad()\nF.softplus(-score).mean().backward()\nopt_g.step()",
    )


def block(members, forward):
    return f"""
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(8, 1)
        {members}

    def forward(self, x):
        {forward}
        return self.out(x)

model.head = Block()
{BUILT}"""


LOADED = "model.load_state_dict(Net().state_dict())\n"
NOT_UPDATED = {
    "rebuilt": program(f"{BUILT}{HERE}\nmodel = Net()"),
    "copied-with-a-scheduler": program(
        f"{BUILT}{HERE}\nscheduler = torch.optim.lr_scheduler.StepLR(optimizer, 99)\n"
        "model = copy.deepcopy(model)"
    ),
    "assigned": program(f"{BUILT}{HERE}\nmodel.load_state_dict(Net().state_dict(), assign=True)"),
    "rebound": program(f"{BUILT}\nmodel.head.weight = nn.Parameter(torch.randn(1, 8)){HERE}"),
    "rebound-in-each-step": program(
        step=f"{STEP}\nmodel.head.weight = nn.Parameter(model.head.weight.clamp(-1, 1)){HERE}"
    ),
    "one-of-two": program(
        f"decoder = nn.Linear(1, 1)\n{BUILT}{HERE}", "loss = F.mse_loss(decoder(model(x)), y)"
    ),
    "loose": program(
        f"scale = nn.Parameter(torch.ones(1))\n{BUILT}{HERE}",
        "loss = F.mse_loss(scale * model(x), y)",
    ),
    "in-a-list": program(
        block(
            f"self.layers = []{HERE}\n        self.layers.append(nn.Linear(8, 8))",
            "x = self.layers[0](x)",
        )
    ),
    "remade": program(block("pass", f"x = nn.Linear(8, 8)(x){HERE}")),
    "unfrozen": program(
        f"{LOADED}model.body.requires_grad_(False)\n"
        f"optimizer = Adam(p for p in model.parameters() if p.requires_grad){HERE}\n"
        "model.body.requires_grad_(True)"
    ),
    "second-unstepped": gan(step="", mark=HERE),
    "given-the-other-model": gan(second=f"Adam(model.parameters()){HERE}"),
    "scheduler-for-optimizer": program(
        f"{BUILT}\nscheduler = torch.optim.lr_scheduler.StepLR(optimizer, 99)",
        step=f"optimizer.zero_grad()\nloss.backward(){HERE}\nscheduler.step()",
    ),
    "no-rate": program(f"RATE = 0.0{HERE}\noptimizer = SGD(model.parameters(), lr=RATE)"),
    "by-hand": program(
        "",
        step="model.zero_grad()\nloss.backward()\nfor p in model.parameters():\n"
        f"    p = p - 0.1 * p.grad{HERE}",
    ),
}
CUT = {
    "data": features(f"h = model.body(x).data{HERE}"),
    "numpy": features(f"a = model.body(x).detach().numpy(){HERE}\nh = torch.from_numpy(a * 2)"),
    "rewrapped": features(f"h = model.body(x)\nh = torch.tensor(h, requires_grad=True){HERE}"),
    "list": features(f"h = model.body(x)\nh = torch.tensor(h.tolist()){HERE}"),
    "argmax": features(f"h = model.body(x)\nh = F.one_hot(h.argmax(1), 8).float(){HERE}"),
    "threshold": features(f"h = model.body(x)\nh = (h > 0).float(){HERE}"),
    "sign": features(f"h = model.body(x)\nh = torch.sign(h){HERE}"),
    "sample": features(f"h = model.body(x)\nh = torch.distributions.Normal(h, 1).sample(){HERE}"),
    "written-into": features(f"h = torch.zeros(16, 8)\nh[:] = model.body(x).detach(){HERE}"),
    "decorated": features(
        "h = embed(x)", f"@torch.no_grad(){HERE}\ndef embed(x):\n    return model.body(x)\n{BUILT}"
    ),
    "after-a-checkpoint": features(
        f"h = checkpoint(model.body, x.requires_grad_(), use_reentrant=True)\nh = h.detach(){HERE}"
    ),
    "second-loss-as-a-number": program(
        "aux = nn.Linear(4, 1)\noptimizer = Adam([*model.parameters(), *aux.parameters()])",
        f"extra = F.mse_loss(aux(x), y).item(){HERE}\n{LOSS} + 0.3 * extra",
    ),
    "own-parameter": program(
        block("self.scale = nn.Parameter(torch.ones(1))", f"x = x * self.scale.item(){HERE}")
    ),
    "generator": gan(fake=f"fake.detach(){HERE}"),
}
NARROW_LOSS = "loss = F.mse_loss(model(x.to(model.head.weight.dtype)).float(), y)"
SLOW = "optimizer = Adam(model.parameters(), lr=2e-5)"
WARM_UP = "scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: min(1, n / 5000))"
ROUNDED = {
    "method": program(f"model.bfloat16(){HERE}\n{SLOW}", NARROW_LOSS),
    "default": program(
        f"torch.set_default_dtype(torch.bfloat16){HERE}\nmodel = Net()\n{SLOW}",
        "loss = F.mse_loss(model(x), y)",
    ),
    "warming-up": program(
        f"model.to(torch.bfloat16){HERE}\n{SLOW}\n{WARM_UP}",
        NARROW_LOSS,
        f"{STEP}\nscheduler.step()",
    ),
}
BOTH = "other = Net()\noptimizer = Adam([*model.parameters(), *other.parameters()])"
HEALTHY = {
    "gan": gan(),
    "late-critic": gan(step="if x.sum() > 1e9:\n    opt_d.step()"),
    "target-network": program(
        f"{BUILT}\ntarget = Net()\ntarget.load_state_dict(model.state_dict())",
        "loss = (model(x) - y - 0.9 * target(-x)).pow(2).mean()",
    ),
    "copy-in-one-optimizer": program(
        "both = nn.ModuleList([model, copy.deepcopy(model)])\noptimizer = Adam(both.parameters())",
        "loss = (model(x) - y - 0.9 * both[1](-x).detach()).pow(2).mean()",
    ),
    "late-through-a-helper": program(
        f"{BUILT}\nother = Net()\nlater = Adam(other.parameters())\n"
        "def update(chosen, loss):\n    chosen.zero_grad()\n    loss.backward()\n    chosen.step()",
        "update(optimizer, (model(x) - other(x)).pow(2).mean())",
        "if x.sum() > 1e9:\n    update(later, other(x).mean())",
    ),
    "random-target": program(f"{BUILT}\ntarget = Net()", "loss = F.mse_loss(model(x), target(x))"),
    "momentum-encoder": program(
        BOTH,
        "with torch.no_grad():\n"
        "    for p, q in zip(other.parameters(), model.parameters()):\n"
        "        p.lerp_(q, 0.01)\n"
        "    key = other(x)\n"
        "loss = F.mse_loss(model(x), key)",
    ),
    "unused-and-logged": program(BOTH, f"print(other(x).mean().item())\n{LOSS} * 0.5"),
    "weight-of-zero": program(BOTH, f"{LOSS} + 0.0 * other(x).mean()"),
    "loaded-backbone-left-out": program(f"{LOADED}optimizer = Adam(model.head.parameters())"),
    "loaded-backbone-spared": features(
        "with torch.no_grad():\n    h = model.body(x)", LOADED + BUILT
    ),
    "detached-at-first": features("h = model.body(x)\nif x.sum() < 1e9:\n    h = h.detach()"),
    "input-optimized": program(
        "z = torch.zeros(16, 4, requires_grad=True)\noptimizer = Adam([z])",
        "loss = F.mse_loss(model(z), y)",
    ),
    "saliency": program("", step="model.zero_grad()\nloss.backward()"),
    "by-hand": program(
        "",
        step="model.zero_grad()\nloss.backward()\nfor p in model.parameters():\n"
        "    p.data -= 0.1 * p.grad",
    ),
    "long-accumulation": program(
        f"{BUILT}\nseen = 0",
        step="loss.backward()\nseen += 1\nif seen % 500 == 0:\n"
        "    optimizer.step()\n    optimizer.zero_grad()",
    ),
    "master-weights": program(
        "masters = [nn.Parameter(p.detach().clone()) for p in model.parameters()]\n"
        "model.bfloat16()\noptimizer = Adam(masters, lr=2e-5)",
        NARROW_LOSS,
        "model.zero_grad()\nloss.backward()\n"
        "for m, p in zip(masters, model.parameters()):\n    m.grad = p.grad.float()\n"
        "optimizer.step()\n"
        "for m, p in zip(masters, model.parameters()):\n    p.data.copy_(m)",
    ),
    "narrow-and-warming-up": program(
        f"model.bfloat16()\n{BUILT}\n{WARM_UP}", NARROW_LOSS, f"{STEP}\nscheduler.step()"
    ),
    "sparse-and-lazy": program(
        "table = nn.Embedding(5000, 4, sparse=True)\nmodel.head = nn.LazyLinear(1)\n"
        "optimizer = SGD([*model.parameters(), *table.parameters()], lr=0.1)",
        "loss = F.mse_loss(model(x + table(torch.arange(16))), y)",
    ),
    "lbfgs": program(
        "optimizer = torch.optim.LBFGS(model.parameters(), max_iter=2, lr=0.1)",
        f"def closure():\n    optimizer.zero_grad()\n    {LOSS}\n"
        "    loss.backward()\n    return loss",
        "optimizer.step(closure)",
    ),
}
