import torch
from torch import nn

import muster

train, test = muster.data.read("/usr/share/datasets/fashion-mnist")
clients = muster.data.partition(train, clients=100, scheme="dirichlet:0.5")
model = nn.Sequential(nn.Flatten(), nn.Linear(784, 200), nn.ReLU(), nn.Linear(200, 10))

history = muster.torch.train(
    model,
    clients,
    loss=lambda model, batch: nn.functional.cross_entropy(model(batch[0]), batch[1]),
    optimizer=torch.optim.SGD(model.parameters(), lr=0.05),
    rounds=30,
    cohort=10,
    batch_size=10,
    test=test,
    metrics={"accuracy": lambda model, batch: (model(batch[0]).argmax(1) == batch[1]).float().mean()},
)
print(history[-1])  # `model` now has the trained weights.
