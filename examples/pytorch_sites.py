"""Fits a Cox model on three hospitals' own files. Each hospital is a process of `muster site`, which has no Python.

Real sites are started by their own administrators. Here this program starts them, on made-up patients.
"""

import argparse
import contextlib
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch

import muster

# The logarithms of the true hazard ratios: for a year of age, and for a unit of the dose.
TRUTH = {"age": 0.05, "dose": -0.3}


def cox_loss(model: torch.nn.Module, batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
    """The negative partial log-likelihood, with risk sets inside the batch."""
    covariates, time, event = batch
    risk = model(covariates).squeeze(1)
    at_risk = time[None, :] >= time[:, None]
    log_total = torch.logsumexp(risk[None, :].masked_fill(~at_risk, -torch.inf), dim=1)
    return ((log_total - risk) * event).sum() / event.sum().clamp(min=1)


def write_patients(path: Path, count: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    age, dose = random.normal(55 + 5 * seed, 12, count), random.uniform(0, 10, count)
    death = random.exponential(100 / np.exp(TRUTH["age"] * age + TRUTH["dose"] * dose))
    follow_up = random.uniform(10, 100, count)
    rows = np.column_stack([age, dose, np.minimum(death, follow_up), death <= follow_up])
    np.savetxt(path, rows, fmt="%.4f", delimiter=",", header="age,dose,time,event", comments="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="muster", help="the path of the muster program")
    program = parser.parse_args().program

    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sites = muster.Sites("localhost:0", 3, secure=True, label_column=["time", "event"], standardize=True)
        for seed, name in enumerate(["east", "north", "west"]):
            write_patients(folder / f"{name}.csv", 800, seed)
            flags = [f"--join={sites.address}", f"--name={name}", f"--data={name}.csv", f"--state={name}"]
            site = stack.enter_context(subprocess.Popen([program, "site", *flags, "--approve-all"], cwd=folder))
            stack.callback(site.terminate)

        torch.manual_seed(0)
        model = torch.nn.Linear(len(TRUTH), 1, bias=False)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
        with sites:
            history = muster.torch.train(
                model, sites, loss=cox_loss, optimizer=optimizer, rounds=10, batch_size=64, test=sites
            )

    print(f"test loss {history[-1]['test_loss']:.3f}, with {', '.join(history[-1]['sites'])}")
    # The model saw standardised covariates, so its weights are per deviation.
    coefficients = model.weight.detach().numpy()[0] / sites.encoding["scale"]
    for name, coefficient in zip(sites.encoding["features"], coefficients, strict=True):
        print(f"{name}: {coefficient:.3f}, where the truth is {TRUTH[name]}")


if __name__ == "__main__":
    main()
