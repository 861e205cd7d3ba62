"""Plain PyTorch, which holds 15 GiB unless it is started by `mxpool run --budget 1GiB`."""

import torch
from torch.nn import functional

torch.manual_seed(0)
items = torch.randn(1_000_000, 32, requires_grad=True)
wanted = torch.randint(len(items), (1000,))
queries = (items[wanted].detach() + torch.randn(1000, 32)) / 2
optimiser = torch.optim.SGD([items], lr=100)

scores = queries @ items.T  # 1000 x 1,000,000, which is 3.7 GiB
best = scores.topk(10).indices
print("The best items for the first query:", best[0].tolist())

loss = functional.cross_entropy(scores, wanted)
loss.backward()
optimiser.step()
print(f"The loss: {loss.item():.2f}")
