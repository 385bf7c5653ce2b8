"""Whole models train to the weights that plain PyTorch gives."""

import pytest
from plain_pytorch import assert_trains_as_pytorch
from zoo import CASES

QUICK = {"densenet", "vit", "llama_lora", "unet", "keyword_spotter", "dlrm", "cox"}


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.quick] * (name in QUICK)) for name in CASES])
def test_a_model_trains_as_in_pytorch(name):
    assert_trains_as_pytorch(CASES[name])
