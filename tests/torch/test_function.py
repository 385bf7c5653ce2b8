"""PyTorch code inside a computation."""

import numpy as np
import pytest
import torch

import muster

pytestmark = pytest.mark.quick


def mapped(code, member_type):
    return muster.computation(f"{{{member_type}}}@CLIENTS")(
        lambda x: muster.federated_map(muster.torch.function(code), x)
    )


def test_a_saved_computation_takes_any_sizes(tmp_path):
    @muster.computation("<float32@SERVER,{float32[?]}@CLIENTS>")
    def share_above(threshold, readings):
        share = muster.torch.function(lambda limit, x: (x > limit).float().mean())
        return muster.federated_mean(muster.federated_map(share, (muster.federated_broadcast(threshold), readings)))

    share_above.save(tmp_path / "share.muster")
    assert muster.load(tmp_path / "share.muster")(1.5, [[1.0, 2.0], [3.0]]) == 0.75


def test_structures_modules_and_gradients():
    layer = torch.nn.Linear(3, 2)
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_allclose(mapped(layer, "float32[?,3]")([x])[0], layer(torch.from_numpy(x)).detach(), rtol=1e-6)

    def code(data):
        (slope,) = torch.autograd.grad((data["x"].requires_grad_() ** 2 * data["y"]).sum(), data["x"])
        return {"slope": slope, "rows": len(data["x"])}

    (result,) = mapped(code, "<x=float32[?],y=float32[?]>")([{"x": [1, 2, 3], "y": [1, 1, 2]}])
    assert result["slope"].tolist() == [2, 4, 12]
    assert result["rows"] == 3


def test_sizes_of_zero_and_one():
    total = mapped(lambda x: x.squeeze().dim() + x.sum(), "float32[?,2]")
    assert total([np.ones((rows, 2), np.float32) for rows in (0, 1, 3)]) == [2, 3, 8]


def test_a_size_that_the_trace_is_wrong_for_is_an_error():
    halved = mapped(lambda x: x / 2 if len(x) > 5 else x, "float32[?]")
    assert halved([[2.0] * 6])[0].tolist() == [1] * 6
    with pytest.raises(muster.Error, match="traced for other sizes"):
        halved([[2.0] * 3])


def test_a_branch_on_data_is_refused():
    with pytest.raises(muster.torch.TraceError, match="(?s)test_function.py.*muster.python_function"):
        mapped(lambda x: x if x > 0 else -x, "float32")
