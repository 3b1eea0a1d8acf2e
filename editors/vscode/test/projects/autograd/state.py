import torch
from torch import nn

model = nn.LSTM(4, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
h, c = torch.zeros(1, 2, 8), torch.zeros(1, 2, 8)
for chunk in torch.randn(3, 5, 2, 4):
    output, (h, c) = model(chunk, (h, c))
    optimizer.zero_grad()
    output.pow(2).mean().backward()
    optimizer.step()
    h = h.detach()
