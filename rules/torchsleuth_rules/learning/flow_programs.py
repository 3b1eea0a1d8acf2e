"""Example programs for the data flow rules. Each stores the size of its leak in `moved`."""

SEQUENCES = """
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
rnn = nn.GRU(3, 8{options})
head = nn.Linear(8, 1)
optimizer = torch.optim.SGD([*rnn.parameters(), *head.parameters()], lr=0.1)


def predict(x):
    {body}


dataset = TensorDataset(torch.randn(24, 5, 3), torch.randn(24, 1))
for x, y in DataLoader(dataset, batch_size=6, shuffle=True):
    loss = F.mse_loss(predict(x), y)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

others = torch.cat([x[:5] + 1, x[5:]])
moved = (predict(others) - predict(x))[5].abs().item()
"""

NEXT_TOKEN = """
import torch
from torch import nn
from torch.nn import functional as F

torch.manual_seed(0)
embed, head = nn.Embedding(9, 8), nn.Linear(8, 9)
block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)
optimizer = torch.optim.SGD(nn.ModuleList([embed, block, head]).parameters(), lr=0.1)


def predict(tokens):
    mask = {mask}
    return head(block(embed(tokens), src_mask=mask))


for step in range(4):
    text = torch.randint(9, (4, 7))
    loss = F.cross_entropy(predict(text[:, :-1]).transpose(1, 2), {target})
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

first, second = torch.tensor([[1, 2, 3, 4, 5, 6]]), torch.tensor([[1, 2, 3, 0, 0, 0]])
moved = (predict(first) - predict(second))[:, :3].abs().max().item()
"""
