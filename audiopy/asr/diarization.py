"""The stage that finds a recording's speaker turns before it is transcribed."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np
import soxr

from audiopy.audio import AudioBlock, AudioReader, AudioSource, LiveAudio
from audiopy.errors import AudioError, OptionError, to_audiopy_error
from audiopy.formats.tensors import Floats
from audiopy.tasks import Diarizer, Options, SpeakerTurn

_MAX_VOICE_SECONDS = 60  # the rest of a voice's recording is not read


def check_speaker_options(options: Options, sources: Iterable[AudioSource], *, has_labels: bool) -> None:
    """Raise `OptionError` if `options` cannot apply to `sources`. `has_labels`: they get speakers without diarize."""
    if options["speaker_names"] and not (options["diarize"] or has_labels):
        raise OptionError("speaker_names needs speaker labels, so also set diarize (--diarize)", "speaker_names")
    for source in sources if options["diarize"] else ():
        if isinstance(source, LiveAudio) and source.stated_duration is None:
            cause = "diarize needs the whole recording first, and live audio has no known end"
            raise OptionError(f"{source.name}: {cause}. Save it to a file, or pipe it as FLAC", "diarize")


class DiarizationStage:
    """Runs `diarizer` with the options `num_speakers` and `speaker_voices` among `options`."""

    def __init__(self, diarizer: Diarizer, options: Options) -> None:
        self._diarizer, self._speaker_count = diarizer, options["num_speakers"] or None
        self._voices = {name: self._embed_voice(name, source) for name, source in options["speaker_voices"].items()}

    def find_turns(self, blocks: Iterable[AudioBlock], sample_rate: int) -> list[SpeakerTurn]:
        """The turns in the mono `blocks` at `sample_rate`, in order of their starts.

        A speaker with a known voice has its name, and any other their number in order of appearance.
        """
        joined = _JoinedAudio(blocks, sample_rate)
        try:
            resampled = joined.iter_samples(self._diarizer.sample_rate)
            speakers = self._diarizer.find_speakers(resampled, self._speaker_count, self._voices)
        except Exception as error:
            raise to_audiopy_error(error) from error.__cause__ or error
        speakers.sort(key=lambda speaker: speaker.intervals[0])
        numbers = (number for number in map(str, count(1)) if number not in self._voices)
        return sorted(
            SpeakerTurn(start, end, speaker.name or number)
            for speaker, number in zip(speakers, numbers, strict=False)
            for interval in speaker.intervals
            for start, end in joined.to_recording_intervals(*interval)
        )

    def _embed_voice(self, name: str, source: AudioSource) -> Floats:
        reader, blocks = AudioReader(source, self._diarizer.sample_rate), [np.empty(0, np.float32)]
        try:
            for block in reader:
                blocks.append(block)
                if reader.duration_seconds >= _MAX_VOICE_SECONDS:
                    break
        except AudioError as error:
            raise OptionError(f"the voice of {name}: {error}", "speaker_voices") from error
        if (embedding := self._diarizer.embed_voice(np.concatenate(blocks))) is None:
            raise OptionError(f"the voice of {name}: {reader.name} has too little speech", "speaker_voices")
        return embedding


class _JoinedAudio:
    """The mono `blocks` at `sample_rate` without the gaps between them, which may be of any length."""

    def __init__(self, blocks: Iterable[AudioBlock], sample_rate: int) -> None:
        self._blocks, self._sample_rate = blocks, sample_rate
        # For each run of adjacent blocks: its start in the joined audio, and what to add for the recording's times.
        self._run_starts, self._run_shifts = [0.0], [0.0]

    def iter_samples(self, sample_rate: int) -> Iterator[Floats]:
        """Yield the samples, resampled to `sample_rate`."""
        resampler, position = soxr.ResampleStream(self._sample_rate, sample_rate, 1), 0
        for offset, (samples,) in self._blocks:
            if (shift := (offset - position) / self._sample_rate) != self._run_shifts[-1]:
                self._run_starts.append(position / self._sample_rate)
                self._run_shifts.append(shift)
            position += len(samples)
            yield resampler.resample_chunk(samples)
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)

    def to_recording_intervals(self, start: float, end: float) -> Iterator[tuple[float, float]]:
        """Yield the part of the interval from `start` to `end` that is in each run, in the recording's times."""
        first, stop = bisect_right(self._run_starts, start), bisect_left(self._run_starts, end)
        edges = [start, *self._run_starts[first:stop], end]
        for index, shift in enumerate(self._run_shifts[first - 1 : stop]):
            yield edges[index] + shift, edges[index + 1] + shift
