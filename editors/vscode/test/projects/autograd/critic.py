import torch
from torch import nn

actor, critic = nn.Linear(4, 2), nn.Linear(2, 1)
actor_optimizer = torch.optim.SGD(actor.parameters(), lr=0.1)
critic_optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
for state in torch.randn(3, 8, 4):
    critic_loss = critic(torch.randn(8, 2)).pow(2).mean()
    score = critic(actor(state))
    actor_loss = -score.mean()
    critic_optimizer.zero_grad()
    critic_loss.backward()
    critic_optimizer.step()
    actor_optimizer.zero_grad()
    actor_loss.backward()
    actor_optimizer.step()
