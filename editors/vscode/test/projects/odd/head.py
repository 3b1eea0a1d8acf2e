import torch
from torch import nn

model = nn.Sequential(nn.Linear(8, 256), nn.ReLU(), nn.Linear(256, 10)).cuda()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
model[2] = nn.Linear(256, 3).cuda()
for _ in range(100_000):
    features = torch.randn(64, 8).cuda()
    loss = nn.functional.cross_entropy(model(features), features[:, :3].argmax(1))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
