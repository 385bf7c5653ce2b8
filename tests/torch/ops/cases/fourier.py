"""Fourier transforms."""

import torch
from harness import case, odd, randn, rows
from torch import fft

for norm in "backward", "ortho", "forward":
    case(
        lambda x, n=norm: (fft.fft(x, norm=n), fft.ifft(x, 3, 0, n), fft.irfft(x, 7, norm=n)),
        randn(2, 5, dtype=torch.cfloat),
    )
    case(lambda x, n=norm: (fft.rfft(x, norm=n), fft.fft(x, dim=0, norm=n), fft.ihfft(x, norm=n)), randn(3, 6))
case(lambda x: fft.irfft2(fft.rfft2(odd(x)) * 2j, x.shape[1:]), rows(randn(2, 4, 5)), slack=3)
case(
    lambda x: (fft.fftn(x).real, fft.rfftn(x, dim=(2, 0)), fft.hfft(x), fft.fftshift(x)),
    randn(2, 3, 4, dtype=torch.float64),
)
case(lambda x: fft.fft(fft.fft(x, dim=-1), dim=-2).real, rows(randn(3, 4, 2)))
case(lambda: (fft.fftfreq(5), fft.rfftfreq(6, 0.5)))
case(lambda x: torch.stft(x, 8, 3, window=torch.hann_window(8), return_complex=True).abs(), rows(randn(2, 30)), slack=3)
case(lambda z: torch.istft(z, 8, 2, window=torch.hann_window(8)), randn(2, 5, 6, dtype=torch.complex64))
