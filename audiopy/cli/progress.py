"""A progress bar of the audio transcribed, with the remaining time. Slow imports are deferred until it is shown."""

import math
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from audiopy.tasks import Progress

_BAR_FORMAT = "{percentage:3.0f}%|{bar}| {n:.0f} of {total:.0f} s of audio, {remaining} left"
_MIN_DURATION_SECONDS = 30  # shorter audio is one chunk, which has no intermediate progress


@contextmanager
def show_progress_bar(
    sources: Sequence[Path], is_enabled: bool | None, start: float | None = None, end: float | None = None
) -> Iterator[Callable[[Progress], None] | None]:
    """Show a bar for `sources` and yield its progress callback, or yield None if they are too short for one.

    If `is_enabled` is None, the bar is enabled on a terminal. It covers the seconds from `start` to `end` of each.
    """
    if not (sys.stderr.isatty() if is_enabled is None else is_enabled):
        yield None
        return

    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    from audiopy.audio.decoding import probe_duration

    offset = start or 0.0
    durations = [max(0.0, min(probe_duration(source) or 0.0, end or math.inf) - offset) for source in sources]
    positions = [0.0] * len(durations)
    if sum(durations) <= _MIN_DURATION_SECONDS:
        yield None
        return
    with tqdm(total=sum(durations), bar_format=_BAR_FORMAT, leave=False, smoothing=0, miniters=0, mininterval=0) as bar:

        def update_bar(progress: Progress) -> None:
            index, previous = progress.index, positions[progress.index]
            positions[index] = max(previous, min(progress.position - offset, durations[index]))
            bar.update(positions[index] - previous)

        with logging_redirect_tqdm():
            yield update_bar
