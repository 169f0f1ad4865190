"""DPM-Solver++ (second order, midpoint) for models that predict v, on the cosine schedule."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from audiopy.backend.tensor import Array, Tensor
from audiopy.formats.tensors import Floats, Shape

Noise = Callable[[Shape], Floats]
"""The next draws from N(0, 1)."""

_TRAINING_STEPS = 1000


def create_gaussian_noise(seed: int) -> Noise:
    rng = np.random.default_rng(seed)
    return lambda shape: rng.standard_normal(shape, np.float32)


class DpmSolver:
    def __init__(self, step_count: int, *, stochastic: bool = False) -> None:
        self._stochastic = stochastic
        self.timesteps = np.rint(np.linspace(0, _TRAINING_STEPS - 1, step_count + 1))[:0:-1].astype(int)  # half to even
        curve = np.cos((np.linspace(0, 1, _TRAINING_STEPS + 1) + 0.008) / 1.008 * np.pi / 2) ** 2
        signal_power = np.cumprod(np.maximum(curve[1:] / curve[:-1], 0.001))[self.timesteps]
        self._alpha, self._sigma = np.sqrt(signal_power), np.sqrt(1 - signal_power)
        self._log_snr_steps = np.diff(np.log(self._alpha / self._sigma))

    def count_draws(self) -> int:
        """How many noise samples `solve` takes."""
        return len(self.timesteps) if self._stochastic else 1

    def solve[X: (Array, Tensor)](self, predict: Callable[[int, X], X], noise: Sequence[X]) -> X:
        """A sample, on the host or within a graph. `predict(i, x)` is the model's v at `timesteps[i]`."""
        alpha, sigma, step_sizes = self._alpha.tolist(), self._sigma.tolist(), self._log_snr_steps.tolist()
        x = previous = noise[0]
        for step, step_size in enumerate(step_sizes):
            denoised = x * alpha[step] - predict(step, x) * sigma[step]
            target = denoised + (denoised - previous) * (step_size / (2 * step_sizes[step - 1])) if step else denoised
            decay, previous = math.exp(-step_size), denoised
            if self._stochastic:
                x = x * (sigma[step + 1] / sigma[step] * decay) + target * (alpha[step + 1] * (1 - decay**2))
                x = x + noise[step + 1] * (sigma[step + 1] * math.sqrt(1 - decay**2))
            else:
                x = x * (sigma[step + 1] / sigma[step]) + target * (alpha[step + 1] * (1 - decay))
        sample: X = x * alpha[-1] - predict(len(step_sizes), x) * sigma[-1]
        return sample
