"""SCAFFOLD (Karimireddy et al., 2020, option II), written from scratch on the hooks of `Algorithm`."""

import torch

import muster
from muster.algorithms import Algorithm, Client, Server


class Scaffold(Algorithm):
    def server_state(self, weights: muster.Expr) -> muster.Expr:  # c, the mean of the clients' control variates.
        return muster.ops.zeros_like(weights)

    def client_state(self, weights: muster.Expr) -> muster.Expr:  # c_i, which estimates this client's gradient.
        return muster.ops.zeros_like(weights)

    def broadcast(self, state: muster.Expr) -> muster.Expr:
        return state

    def after_step(self, client: Client) -> muster.Expr:  # In `gradient`, momentum would amplify the correction.
        return client.weights - client.rate * (client.server - client.state)

    def send(self, client: Client) -> dict[str, object]:
        change = (client.start - client.weights) / (client.steps * client.rate) - client.server
        return {"weight": 1, "sum": change, "state": client.state + change}

    def server_step(self, server: Server) -> dict[str, object]:
        return {"weights": server.weights + server.update, "state": server.state + server.sum / server.clients}


def loss(model: torch.nn.Module, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    return torch.nn.functional.cross_entropy(model(batch[0]), batch[1])


train, test = muster.data.read("/usr/share/datasets/fashion-mnist")
clients = muster.data.partition(train, clients=20, scheme="shards")
model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10))
options = dict(loss=loss, optimizer=torch.optim.SGD(model.parameters(), lr=0.01), batch_size=50, test=test)
print(muster.torch.train(model, clients, algorithm=Scaffold(), rounds=10, **options)[-1])
