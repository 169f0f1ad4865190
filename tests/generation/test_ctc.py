import numpy as np
import pytest

from audiopy.generation import decode_ctc


def test_runs_merge_and_blanks_separate_repeats():
    best_ids, best_probabilities = [1, 1, 2, 1, 0, 2, 2, 0], [0.5, 0.8, 0.9, 0.6, 0.7, 0.9, 0.9, 0.4]
    probabilities = np.array(
        [np.where(np.arange(3) == i, p, (1 - p) / 2) for i, p in zip(best_ids, best_probabilities, strict=True)]
    )

    tokens = decode_ctc(np.float32(np.log(probabilities) + 50), blank_id=2)

    assert [token[:3] for token in tokens] == [(1, 0, 2), (1, 3, 4), (0, 4, 5), (0, 7, 8)]
    assert [token.probability for token in tokens] == pytest.approx([0.8, 0.6, 0.7, 0.4], abs=1e-5)


def test_no_frames_give_no_tokens():
    assert decode_ctc(np.zeros((0, 3), np.float32), 0) == []


def test_blank_outside_the_vocabulary_is_rejected():
    with pytest.raises(ValueError, match="blank_id=3"):
        decode_ctc(np.zeros((2, 3), np.float32), 3)
