"""A PyTorch learner serves its policy to actor processes while it trains.

The game is Catch: a ball falls for a few steps, and the paddle below it moves left, stays or moves right. Each actor
steps several games at once, and asks the learner for their actions in one call. The server joins the actors' calls into
one batch. The actors hold no model, and do not import PyTorch.
"""

import multiprocessing
import queue
import threading
from typing import Any

import grpc
import numpy as np

import muster

ACTORS, GAMES = 2, 32  # Each actor plays so many games at once.
WIDTH, STEPS, UPDATES = 5, 4, 300


def play(address: str, seed: int) -> None:
    """An actor. It plays until the learner shuts its server down."""
    random = np.random.default_rng(seed)
    try:
        with muster.Client(address) as learner:
            while True:
                ball, paddle = random.integers(WIDTH, size=(2, GAMES))
                observations, actions = [], []
                for _ in range(STEPS):
                    observations.append(np.stack([ball, paddle], axis=1) - WIDTH // 2)
                    actions.append(learner.act(observations[-1]))
                    paddle = np.clip(paddle + actions[-1] - 1, 0, WIDTH - 1)
                learner.report(np.stack(observations), np.stack(actions), ball == paddle)
    except muster.Error as error:
        if error.code() != grpc.StatusCode.UNAVAILABLE:
            raise


def main() -> None:
    import torch

    torch.manual_seed(0)
    policy = torch.nn.Sequential(torch.nn.Linear(2, 32), torch.nn.Tanh(), torch.nn.Linear(32, 3))
    # Episodes are a few updates old when they arrive, which makes a higher rate unstable.
    optimizer = torch.optim.Adam(policy.parameters(), lr=0.006)
    weights_lock = threading.Lock()  # So that no action comes from weights that are half updated.
    episodes: queue.Queue[Any] = queue.Queue(ACTORS)

    def act(observations: Any) -> Any:
        with torch.no_grad(), weights_lock:
            logits = policy(torch.from_numpy(observations))
        return torch.distributions.Categorical(logits=logits).sample()

    def report(*episode: Any) -> None:
        # An episode that had to wait would be too old to learn from.
        try:
            episodes.put_nowait([torch.from_numpy(part) for part in episode])
        except queue.Full:
            pass

    with muster.Server("localhost:0") as server:
        batch = ACTORS * GAMES
        server.bind(act, f"(float32[{batch},2]) -> int64[{batch}]", batched=True)
        server.bind(report, f"(float32[{STEPS},{GAMES},2], int64[{STEPS},{GAMES}], bool[{GAMES}])")
        server.start()
        # gRPC does not survive a fork, so the actors start afresh.
        spawn = multiprocessing.get_context("spawn")
        actors = [spawn.Process(target=play, args=(server.addresses[0], seed)) for seed in range(ACTORS)]
        for actor in actors:
            actor.start()

        caught = []
        for update in range(1, UPDATES + 1):
            observations, actions, wins = episodes.get(timeout=120)
            rewards = wins.float()
            log_probabilities = torch.distributions.Categorical(logits=policy(observations)).log_prob(actions)
            optimizer.zero_grad()
            (-log_probabilities * (rewards - rewards.mean())).mean().backward()
            with weights_lock:
                optimizer.step()
            caught.append(rewards.mean().item())
            if update == 1 or update % 50 == 0:
                print(f"update {update}: caught {np.mean(caught[-25:]):.0%}")

    for actor in actors:
        actor.join()


if __name__ == "__main__":
    main()
