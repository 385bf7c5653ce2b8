"""The native module beside PyTorch: loading in either order, and tensors in both directions."""

import subprocess
import sys

import pytest
import torch

import muster


@pytest.mark.parametrize("modules", ["muster._core, torch", "torch, muster._core"])
def test_it_loads_beside_pytorch_and_leaves_its_threads_alone(modules):
    program = f"""
import {modules}, muster
torch.set_num_threads(2)
x = torch.arange(256 * 256.0).reshape(256, 256) % 7
square = muster.computation("float32[256,256]")(lambda x: x @ x)
leaf = muster.python_function(lambda x: torch.tensor(x) @ torch.tensor(x), "float32[?,?]")
in_pytorch = muster.computation(leaf, "float32[?,?]")
print(*(torch.equal(torch.from_numpy(f(x)), x @ x) for f in (square, in_pytorch)), torch.get_num_threads())
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=600)
    assert (run.returncode, run.stdout) == (0, "True True 2\n"), run.stderr


@pytest.mark.parametrize("dtype", "bool uint8 int64 float16 bfloat16 float32 complex64".split())
def test_tensors_come_back_as_they_went(dtype):
    plain = torch.arange(600).reshape(20, 30).remainder(5).to(getattr(torch, dtype))
    views = [plain, plain.T, plain[3:, ::2], plain[0].expand(4, 30), plain[:0], plain[1, 1]]
    if dtype == "complex64":
        views += [(plain * 1j).conj(), (plain * 1j).conj().imag]  # PyTorch only marks these, and changes no element.
    if plain.is_floating_point():
        views.append(torch.nn.Parameter(plain))
    with muster.Runtime() as runtime:
        for sent in views:
            echo = muster.computation(muster.Type.tensor(str(sent.dtype)[6:], None))(lambda x: x)
            got = torch.from_dlpack(runtime._invoke_dlpack(echo, sent))
            torch.testing.assert_close(got, sent, rtol=0, atol=0)
            assert got.numel() == 0 or got.data_ptr() != sent.data_ptr()
