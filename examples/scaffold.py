"""SCAFFOLD (Karimireddy et al., 2020, option II), written from scratch on the hooks of `Algorithm`."""

import torch

import muster


class Scaffold(muster.algorithms.Algorithm):
    def server_state(self, weights):  # c, the mean of the clients' control variates.
        return muster.ops.zeros_like(weights)

    def client_state(self, weights):  # c_i, which estimates this client's gradient.
        return muster.ops.zeros_like(weights)

    def broadcast(self, c):
        return c

    def after_step(self, client):  # Not in `gradient`, where momentum would amplify the correction.
        return client.weights - client.rate * (client.server - client.state)

    def send(self, client):
        change = (client.start - client.weights) / (client.steps * client.rate) - client.server
        return {"weight": 1, "sum": change, "state": client.state + change}

    def server_step(self, server):
        return {"weights": server.weights + server.update, "state": server.state + server.sum / server.clients}


def loss(model, batch):
    return torch.nn.functional.cross_entropy(model(batch[0]), batch[1])


if __name__ == "__main__":
    train, test = muster.data.read("/usr/share/datasets/fashion-mnist")
    clients = muster.data.partition(train, clients=20, scheme="shards")
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 10))
    options = dict(loss=loss, optimizer=torch.optim.SGD(model.parameters(), lr=0.01), batch_size=50, test=test)
    print(muster.torch.train(model, clients, algorithm=Scaffold(), rounds=10, **options)[-1])
