"""Gives a model a new head, and trains it for hours. Try `torchsleuth rehearse` on it."""

from collections import OrderedDict

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

device = "cuda" if torch.cuda.is_available() else "cpu"
features = torch.randn(100_000, 32)
data = DataLoader(TensorDataset(features, features[:, :3].argmax(1)), batch_size=64, shuffle=True)

model = nn.Sequential(OrderedDict(body=nn.Linear(32, 256), act=nn.ReLU(), fc=nn.Linear(256, 100)))
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
model.fc = nn.Linear(256, 3)
model.to(device)

for epoch in range(5000):
    for x, y in data:
        loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    if epoch % 100 == 99:
        torch.save(model.state_dict(), "model.pt")
