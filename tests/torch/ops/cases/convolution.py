from functools import partial

import torch
from harness import case, odd, randint, randn, rows
from torch.nn import functional as F

SETTINGS = [
    {},
    {"stride": 2, "padding": 1},
    {"dilation": 2, "padding": 3, "groups": 2},
    {"stride": 3, "dilation": 2, "padding": 1, "groups": 4},
]
for convolve, transposed, sizes, window in [
    (F.conv1d, F.conv_transpose1d, (9,), (3,)),
    (F.conv2d, F.conv_transpose2d, (7, 8), (3, 2)),
    (F.conv3d, F.conv_transpose3d, (6, 4, 5), (3, 2, 2)),
]:
    for settings in SETTINGS:
        groups = settings.get("groups", 1)
        case(
            partial(convolve, **settings), rows(randn(2, 4, *sizes)), randn(8, 4 // groups, *window), randn(8), slack=4
        )
        case(
            partial(transposed, **settings),
            rows(randn(2, 4, *sizes) / 2),
            randn(4, 8 // groups, *window),
            randn(8),
            slack=8,
        )
    case(partial(convolve, padding="same", groups=4), randn(4, *sizes), randn(4, 1, *window), slack=2)
    case(partial(transposed, stride=2, output_padding=1, groups=4), randn(1, 4, *sizes), randn(4, 1, *window), slack=2)
    case(partial(transposed, dilation=3, output_padding=2), randn(1, 2, *sizes), randn(2, 3, *window), slack=2)

case(partial(F.conv2d, stride=(2, 1), padding=(0, 2), dilation=(1, 2)), randn(2, 1, 7, 8), randn(3, 1, 2, 3))
case(lambda x, w: F.conv2d(odd(x), odd(w)), randn(2, 3, 4, 4), randn(5, 3, 1, 1))
case(F.conv2d, randn(0, 3, 4, 4), randn(5, 3, 2, 2), randn(5))
case(F.conv2d, randn(2, 3, 4, 4, dtype=torch.float64), randn(5, 3, 2, 2, dtype=torch.float64))
case(F.conv2d, randn(2, 3, 4, 4, dtype=torch.bfloat16), randn(5, 3, 2, 2, dtype=torch.bfloat16))
case(partial(F.conv2d, groups=3), randint(-5, 5, 2, 3, 4, 4), randint(-5, 5, 3, 1, 2, 2))
case(F.conv1d, randn(2, 3, 4, dtype=torch.complex64), randn(5, 3, 2, dtype=torch.complex64))
case(partial(torch.conv_tbc, pad=1), randn(5, 2, 3), randn(2, 3, 4), randn(4))

# The length of the sequence varies, and then the number of groups, as when each example has its own filters.
case(lambda x, w: F.conv1d(x.t().unsqueeze(0), w, stride=2, padding=1), rows(randn(9, 3)), randn(4, 3, 3))
case(
    lambda x, w: F.conv1d(x.view(1, -1, 5), w.view(-1, 2, 3), groups=len(x)),
    rows(randn(3, 2, 5)),
    rows(randn(3, 4, 2, 3)),
)


def penalty(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    (slope,) = torch.autograd.grad(F.conv2d(x, w, stride=2).tanh().sum(), x, create_graph=True)
    return slope.square().mean()


# PyTorch 2.11 cannot take this derivative for a batch of varying size.
case(penalty, randn(2, 3, 5, 5), randn(4, 3, 2, 2))


def channels_last_chain(x: torch.Tensor, w: torch.Tensor, scale: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Ops that read a convolution's result without transposing it."""
    y = F.conv2d(x, w)
    gated = y * y.mean((2, 3), keepdim=True).sigmoid() * scale.view(-1, 1, 1) + x
    split = gated.view(len(x), 2, 2, 3, 5).transpose(1, 2)
    return (
        torch.cat([gated, x], 1),
        y.flatten(2).transpose(1, 2),
        y.flatten(1),
        y.flatten(0, 1),
        split,
        y[:, :, None, 1:],
    )


case(channels_last_chain, rows(randn(2, 4, 3, 5)), randn(4, 4, 1, 1), randn(4))

case(partial(F.unfold, kernel_size=(2, 3), dilation=(2, 1), padding=1, stride=2), rows(randn(2, 3, 6, 5)))
case(partial(F.fold, output_size=(4, 5), kernel_size=2, padding=1, stride=(1, 2)), rows(randn(2, 8, 15)))
case(partial(F.pixel_shuffle, upscale_factor=2), rows(randn(2, 8, 2, 3)))
case(partial(F.pixel_unshuffle, downscale_factor=2), rows(randn(2, 2, 4, 6)))
case(partial(F.channel_shuffle, groups=2), rows(randn(2, 6, 2, 3)))
