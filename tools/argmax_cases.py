"""Hidden states for which the argmax over a quantized LM head is hard to find. Tests and benchmarks share them."""

import numpy as np
from numpy.typing import NDArray


def create_hidden_states(
    rng: np.random.Generator, lm_head: NDArray[np.floating], state_count: int
) -> NDArray[np.float32]:
    """Return `state_count` inputs for `lm_head`, drawn equally from seven distributions and scaled by 0.01 to 100."""
    shape = (state_count // 7 + 1, lm_head.shape[1])

    def sample_rows() -> NDArray[np.float64]:
        rows = lm_head[rng.integers(0, len(lm_head), shape[0])].astype(np.float64)
        return np.asarray(rows / (rows.std(axis=1, keepdims=True) + 1e-9))

    def sample_noise() -> NDArray[np.float64]:
        return rng.standard_normal(shape)

    distributions = [
        sample_noise(),
        rng.standard_t(2, shape),  # heavy tails
        sample_noise() * np.where(np.arange(shape[1]) % 97 == 1, 60, 1),  # a few outlier channels, as in real models
        sample_noise() * (rng.random(shape) < 0.02),  # sparse
        sample_noise() + 3,  # nonzero mean
        sample_rows() + sample_noise(),  # one dominant logit
        sample_rows() + sample_rows() + 0.01 * sample_noise(),  # two nearly tied logits
    ]
    states = rng.permutation(np.concatenate(distributions))[:state_count]
    return np.asarray(states * 10 ** rng.uniform(-2, 2, (state_count, 1)), np.float32)
