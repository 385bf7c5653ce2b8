from functools import partial

import torch
from harness import case, odd, rand, randint, randn, rows
from torch.nn import functional as F

aten = torch.ops.aten

for sizes, smooth in ((7,), ["linear"]), ((5, 8), ["bilinear", "bicubic"]), ((3, 4, 5), ["trilinear"]):
    for mode in "nearest", "nearest-exact", "area", *smooth:
        for target in {"size": 6}, {"scale_factor": 1.7}, {"scale_factor": 0.6, "recompute_scale_factor": True}:
            case(partial(F.interpolate, mode=mode, **target), rows(randn(2, 3, *sizes)), slack=2)
    for mode in smooth:
        for size in 1, 6:
            case(partial(F.interpolate, size=size, mode=mode, align_corners=True), randn(2, 3, *sizes), slack=2)
        case(partial(F.interpolate, scale_factor=1.05, mode=mode), randn(2, 3, *sizes), gradient=False, slack=2)

# PyTorch 2.11 copies that axis and then differentiates as if it had scaled it.
KEEPS_HEIGHT = {"scale_factor": (1.05, 2)}
NEWER_MODES = {"lanczos": "_upsample_lanczos2d_aa", "inter-area": "_upsample_inter_area2d"}
for mode in "bilinear", "bicubic", *(mode for mode, op in NEWER_MODES.items() if hasattr(aten, op)):
    for target in {"size": (4, 3)}, {"size": (13, 4)}, {"scale_factor": 0.55}, KEEPS_HEIGHT:
        resize = partial(F.interpolate, mode=mode, antialias=mode != "inter-area", **target)
        case(resize, rows(randn(2, 3, 9, 11)), gradient=mode != "inter-area" and target != KEEPS_HEIGHT, slack=2)

case(lambda x: F.interpolate(odd(x), scale_factor=2, mode="bilinear"), randn(2, 3, 4, 5, dtype=torch.float64))
case(partial(F.interpolate, scale_factor=2), randint(0, 255, 2, 3, 4, 5, dtype=torch.uint8))
case(partial(F.interpolate, size=7, mode="bilinear"), randn(2, 3, 4, 5, dtype=torch.bfloat16), gradient=False)
case(lambda x: F.interpolate(x.t().unsqueeze(0), scale_factor=1.5, mode="linear"), rows(randn(7, 3)))
case(lambda x: aten.upsample_bilinear2d.vec(x, [6, 7], False, None), rows(randn(2, 3, 4, 5)))
case(lambda x: aten.upsample_nearest2d.vec(x, None, [2.0, 1.5]), rows(randn(2, 3, 4, 5)))

for mode in "reflect", "replicate", "circular":
    case(partial(F.pad, pad=(2, 3), mode=mode), rows(randn(2, 3, 5)))
    case(partial(F.pad, pad=(1, -1, 0, 2), mode=mode), randn(3, 4, 5))
    case(partial(F.pad, pad=(1, 2, 2, 0, 1, 1), mode=mode), rows(randn(2, 2, 3, 4, 5)))
    case(partial(F.pad, pad=(2, 1), mode=mode), randint(0, 9, 3, 5))
    case(partial(F.pad, pad=(2, 1), mode=mode), randn(3, 5, dtype=torch.complex64))

for padding in "zeros", "border", "reflection":
    for mode in "bilinear", "nearest", "bicubic":
        for aligned in False, True:
            sample = partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=aligned)
            case(sample, rows(randn(2, 3, 4, 5)), rows(randn(2, 3, 2, 2) * 1.5), slack=4)
    sample = partial(F.grid_sample, padding_mode=padding, align_corners=True)
    case(sample, randn(2, 3, 1, 4, 5), randn(2, 3, 2, 2, 3), slack=4)
    case(sample, randn(1, 2, 3, 3), torch.tensor([-1.0, 0, 1, 1, 0, -1]).view(1, 1, 3, 2))
for sampler in torch.grid_sampler, torch.grid_sampler_2d, aten.grid_sampler_2d, aten.grid_sampler_2d.default:
    case(lambda x, grid, sampler=sampler: sampler(x, grid, 0, 1, False), randn(1, 2, 3, 3), rand(1, 2, 2, 2))
case(lambda x, grid: torch.grid_sampler_3d(x, grid, 1, 0, False), randn(1, 2, 3, 3, 3), rand(1, 2, 2, 2, 3))
for aligned in False, True:
    case(lambda theta, a=aligned: F.affine_grid(theta, [len(theta), 3, 4, 5], a), rows(randn(2, 2, 3)))
    case(lambda theta, a=aligned: F.affine_grid(theta, [2, 3, 2, 1, 5], a), randn(2, 3, 4))
