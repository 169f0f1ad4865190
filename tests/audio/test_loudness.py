import numpy as np
import pytest

from audiopy.audio import normalize_loudness
from support import sample_normal


def test_loudness_is_normalized_unless_the_peak_would_exceed_one(rng):
    noise, click = sample_normal(rng, 9000) * 0.01, np.eye(1, 9000, dtype=np.float32)[0] * 0.1

    assert normalize_loudness(noise, -25).std() == pytest.approx(10 ** (-25 / 20), rel=1e-3)
    assert normalize_loudness(click, -25).max() == pytest.approx(1)
    assert not normalize_loudness(0 * noise, -25).any()
