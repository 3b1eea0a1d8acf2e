"""Three kinds of model, whose peak a rehearsal and torch itself both measure."""

_PROGRAM = """\
import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
model = {model}.to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, foreach=True)
for step in range(3):
    x = {batch}
    y = torch.randint(0, 10, x.shape[:1], device=device)
    loss = nn.functional.cross_entropy(model(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""
_MLP = "nn.Sequential(*[m for _ in range(3) for m in (nn.Linear(1024, 1024), nn.GELU())])"
_CONVOLUTIONAL = """nn.Sequential(
    nn.Conv2d(3, 32, 3, padding=1),
    *[m for _ in range(4) for m in (nn.Conv2d(32, 32, 3, 1, 1), nn.BatchNorm2d(32), nn.ReLU())],
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
)"""
_TRANSFORMER = """nn.Sequential(
    nn.Embedding(1000, 128),
    *[nn.TransformerEncoderLayer(128, 4, 512, {dropout}, batch_first=True) for _ in range(3)],
    nn.Flatten(),
    nn.Linear(128 * 96, 10),
)"""


def subjects(dropout=0.0):
    """With dropout, the CPU's kernels hold more than a GPU's."""
    models = {
        "mlp": (_MLP, "torch.randn(512, 1024, device=device)"),
        "convolutional": (_CONVOLUTIONAL, "torch.randn(32, 3, 32, 32, device=device)"),
        "transformer": (
            _TRANSFORMER.format(dropout=dropout),
            "torch.randint(0, 1000, (16, 96), device=device)",
        ),
    }
    return {name: _PROGRAM.format(model=m, batch=batch) for name, (m, batch) in models.items()}
