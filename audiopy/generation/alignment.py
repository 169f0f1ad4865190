"""Token times from a decoder's cross-attention."""

import numpy as np
from numpy.typing import NDArray

from audiopy.formats.tensors import Floats

_MEDIAN_FILTER_FRAMES = 7


def find_attended_frames(scores: Floats) -> NDArray[np.float64]:
    """For each token, the median over heads of the frame with the highest of `scores` (heads, tokens, frames).

    Unlike a monotonic alignment, this shows the frames that the decoder skipped.
    """
    return np.asarray(np.median(scores.argmax(axis=2), axis=0))


def align_tokens(scores: Floats) -> NDArray[np.intp]:
    """The non-decreasing start frame of each token, from attention `scores` of shape (heads, tokens, frames)."""
    similarity = np.zeros(scores.shape[1:])
    for head in scores:
        weights = np.exp(head - head.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        similarity += _apply_median_filter((weights - weights.mean(axis=0)) / (weights.std(axis=0) + 1e-12))
    return compute_dtw_path(similarity)


def compute_dtw_path(similarity: NDArray[np.float64]) -> NDArray[np.intp]:
    """The column at which each row is entered by the path of maximum `similarity` that steps right, down or both."""
    row_count, column_count = similarity.shape
    entries, is_diagonal = np.zeros(similarity.shape, np.intp), np.zeros(similarity.shape, bool)
    columns, best_sums = np.arange(column_count), np.cumsum(similarity[0])
    for row in range(1, row_count):
        is_diagonal[row, 1:] = best_sums[:-1] > best_sums[1:]
        prefix_sums = np.cumsum(similarity[row])
        # A path that enters at one column and leaves at a later one gains the difference of two prefix sums.
        entry_scores = best_sums[columns - is_diagonal[row]] - prefix_sums + similarity[row]
        running_max = np.maximum.accumulate(entry_scores)
        entries[row] = np.maximum.accumulate(np.where(entry_scores == running_max, columns, 0))
        best_sums = running_max + prefix_sums
    start_columns, column = np.zeros(row_count, np.intp), column_count - 1
    for row in range(row_count - 1, 0, -1):
        start_columns[row] = entries[row, column]
        column = start_columns[row] - is_diagonal[row, start_columns[row]]
    return start_columns


def _apply_median_filter(x: Floats) -> Floats:
    padded = np.pad(x, [(0, 0), (_MEDIAN_FILTER_FRAMES // 2,) * 2], "reflect")
    shifts = [padded[:, offset : offset + x.shape[1]] for offset in range(_MEDIAN_FILTER_FRAMES)]
    # A bubble sort of whole arrays, down to the middle one: np.median is slow on many short windows.
    for top in range(_MEDIAN_FILTER_FRAMES - 1, _MEDIAN_FILTER_FRAMES // 2 - 1, -1):
        for i in range(top):
            shifts[i : i + 2] = np.minimum(*shifts[i : i + 2]), np.maximum(*shifts[i : i + 2])
    return shifts[_MEDIAN_FILTER_FRAMES // 2]
