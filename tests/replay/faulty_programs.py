"""Draws small faulty training programs, and edits to them that may be right, wrong or ruinous.

A program is a template with slots, and an edit fills some slots anew. Each program ends by
printing how well it has learned, by which a real run of an edit is judged.
"""

from dataclasses import dataclass
from textwrap import indent

TEMPLATE = """\
import os
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed({seed})
ROWS, BATCH, CLASSES, LIMIT, RATE = {rows}, {batch}, {classes}, {limit}, {rate}
centres = torch.eye(4, 8) * 4
def sample(count):
    kinds = torch.randint(4, (count,))
    return centres[kinds] + torch.randn(count, 8), kinds
held_x, held_y = sample(400)
def prepare():
    features, labels = sample(ROWS)
    {damage}
    {repair}
    return features, labels
{load}
model = nn.Sequential(nn.Linear(8, 16), {middle}, nn.Linear(16, CLASSES))
{optimizer}
offsets, history, seen = torch.zeros(LIMIT), [], 0

def update(x, y):
    global seen
    history.append(len(y))
    {forget}
    x = {inputs} + offsets[len(history)]
    y = {targets}
    loss = {loss}
    model.zero_grad()
    {backward}
    {step}
    seen += len(y)

for epoch in range(3):
{loop}
        {guard}
        update(x, y)
    {validation}

model.eval()
scores = model(held_x)
right = (scores.argmax(1) - {first_class} == held_y).float().mean().item()
print("learned" if right > 0.6 and scores.isfinite().all() and seen > 2.1 * ROWS else "ruined")
"""
LOSS = "F.cross_entropy(model(x), y{})"
HEALTHY = {
    **dict.fromkeys(("damage", "repair", "forget", "guard", "validation"), "pass"),
    "classes": 4,
    "first_class": 0,
    "limit": 1000,
    "load": "features, labels = prepare()",
    "inputs": "x",
    "targets": "y",
    "loss": LOSS.format(""),
    "backward": "loss.backward()",
}
LOOPS = (
    "for x, y in DataLoader(TensorDataset(features, labels), BATCH, shuffle=True):",
    "for i, (x, y) in enumerate(DataLoader(TensorDataset(features, labels), BATCH)):",
    "for x, y in zip(features.split(BATCH), labels.split(BATCH)):",
    "for at in range(0, len(labels), BATCH):\n"
    "    x, y = features[at:at + BATCH], labels[at:at + BATCH]",
    "for x, y in ((features[i], labels[i]) for i in torch.randperm(len(labels)).split(BATCH)):",
)
STEPPING = {"step": "optimizer.step()"}
UPDATES = (
    {"optimizer": "optimizer = torch.optim.SGD(model.parameters(), RATE)", **STEPPING},
    {"optimizer": "optimizer = torch.optim.AdamW(model.parameters(), RATE / 5)", **STEPPING},
    {"optimizer": "", "step": "for p in model.parameters(): p.data -= RATE * p.grad"},
)
CACHED = """\
if not os.path.exists({0!r}):
    torch.save(prepare(), {0!r})
features, labels = torch.load({0!r})"""


def _guards(test):
    return [{"guard": f"if {test}: {jump}"} for jump in ("continue", "break")]


def stray_labels(draw, rows):
    first, second = draw.sample(range(rows), 2)
    code = draw.choice([255, 254])
    return {"damage": f"labels[{first}], labels[{second}] = 255, {code}"}, [
        {"repair": "features, labels = features[labels < 4], labels[labels < 4]"},
        {"repair": "features, labels = features[labels != 255], labels[labels != 255]"},
        {"loss": LOSS.format(", ignore_index=255")},
        {"targets": "y.masked_fill(y > 3, -100)"},
        {"targets": "y.masked_fill(y == 254, -100)"},
        {"targets": "y * 0"},
        {"classes": 5},
        *_guards("y.max() > 3"),
    ]


def counting_from_one(draw, rows):
    return {"damage": "labels = labels + 1"}, [
        {"repair": "labels = labels - 1"},
        {"targets": "y - 1"},
        {"targets": "y - 2"},
        {"targets": "y // 5"},
        {"classes": 5, "first_class": 1},
        *_guards("y.max() > 3"),
    ]


def stale_cache(draw, rows):
    return {"damage": "labels = labels + 1", "load": CACHED.format("cache.pt")}, [
        {"repair": "labels = labels - 1"},
        {"repair": "labels = labels - 1", "load": CACHED.format("cache-2.pt")},
        {"targets": "y - 1"},
        {"repair": "labels = labels - 1", "targets": "y - 1"},
    ]


def missing_value(draw, rows):
    return {"damage": f"features[{draw.randrange(rows)}, 1] = float('nan')"}, [
        {"repair": "features = features.nan_to_num()"},
        {"inputs": "x.nan_to_num()"},
        {"inputs": "x.clamp(-9, 9)"},
        {"loss": LOSS.format("") + ".nan_to_num()"},
        {"backward": "if not loss.isfinite(): return\n    loss.backward()"},
        *_guards("x.isnan().any()"),
    ]


def short_last_batch(draw, rows):
    return {"rows": rows + 3, "inputs": "x.view(BATCH, 8)"}, [
        {"inputs": "x.view(-1, 8)"},
        {"inputs": "x.view(BATCH, -1)"},
        {"repair": "features, labels = features[:-3], labels[:-3]"},
        {"repair": "features, labels = features[:-1], labels[:-1]"},
        {"repair": "features, labels = features[:32], labels[:32]"},
        *_guards("len(y) < BATCH"),
    ]


def growing_history(draw, rows):
    limit = draw.randrange(15, 45)
    return {"limit": limit}, [
        {"forget": "del history[:-5]"},
        {"forget": "if len(history) == 10: history.clear()"},
        {"forget": f"if len(history) == {limit + 5}: history.clear()"},
        {"limit": limit + 12},
        {"limit": 1000},
        *_guards("len(history) + 1 >= LIMIT"),
    ]


def double_validation(draw, rows):
    return {"validation": "model(held_x.double())"}, [
        {"validation": "model(held_x.float())"},
        {"validation": "model(held_x.half())"},
        {"validation": "model(held_x if epoch == 0 else held_x.double())"},
    ]


FAULTS = (
    *(stray_labels, counting_from_one, stale_cache, missing_value),
    *(short_last_batch, growing_history, double_validation),
)


def _side_edits(draw):
    """What else may change along with a fix."""
    return [
        {"rate": 0.0},
        {"rate": 0.08},
        {"batch": 4},
        {"step": "pass"},
        {"backward": "(loss * 0).backward()"},
        {"backward": "loss.backward(); assert seen != BATCH * 2"},
        {"backward": f"loss.backward(); assert (epoch, seen > {draw.randrange(99)}) != (2, True)"},
        {"guard": "if torch.rand(1) < 0.8: continue"},
        {"guard": "if seen % 64 > 20: seen += 1; break"},
    ]


@dataclass(frozen=True)
class Program:
    fault: str
    slots: dict
    fixes: list

    @classmethod
    def draw(cls, draw, fault):
        rows = 8 * draw.randrange(24, 40)
        slots, fixes = fault(draw, rows)
        setting = {
            "seed": draw.randrange(1000),
            "loop": indent(draw.choice(LOOPS), "    "),
            "middle": draw.choice(["nn.ReLU()", "nn.BatchNorm1d(16)"]),
            **draw.choice(UPDATES),
        }
        return cls(
            fault.__name__,
            {**HEALTHY, **setting, "rows": rows, "batch": 8, "rate": 0.1, **slots},
            fixes,
        )

    def text(self, edit=None):
        return TEMPLATE.format(**{**self.slots, **(edit or {})})

    def edit(self, draw):
        side = draw.choice(_side_edits(draw)) if draw.random() < 0.3 else {}
        return {**draw.choice(self.fixes), **side}
