"""Whole models train to the weights that plain PyTorch gives."""

import copy

import pytest
import torch
from plain_pytorch import assert_trains_as_pytorch, federated_averaging, sgd
from zoo import CASES

import muster

QUICK = {"densenet", "vit", "llama_lora", "unet", "keyword_spotter", "dlrm", "cox"}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.quick] * (name in QUICK)) for name in CASES])
def test_a_model_trains_as_in_pytorch(name):
    assert_trains_as_pytorch(CASES[name])


def test_experts_with_a_grouped_product():
    """PyTorch has that product in no wider dtype, so the truth is the same model with another way to compute it."""
    case = CASES["mixtral"]
    torch.manual_seed(0)
    truth, clients = case.model(), [case.examples(6)]
    ours = copy.deepcopy(truth)
    ours.set_experts_implementation("grouped_mm")
    federated_averaging(truth, clients, case.loss, sgd)
    muster.torch.train(
        ours, clients, loss=case.loss, optimizer=sgd(ours.parameters()), rounds=2, batch_size=4, shuffle=False
    )
    torch.testing.assert_close(ours.state_dict(), truth.state_dict(), rtol=1e-4, atol=1e-7)
