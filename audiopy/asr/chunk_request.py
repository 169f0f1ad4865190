"""A chunk on its way to the scheduler, and back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from audiopy.audio import AudioChunk, remove_dc_offset
from audiopy.generation import Finish
from audiopy.problems import Problem, Reason
from audiopy.tasks import Options, PieceResult, Segment

MIN_CERTAIN_SPEECH_SECONDS = 1.5  # the VAD rarely finds more in a chunk of music or noise
_MAX_REPETITION_PERIOD = 1000  # characters
_MESSAGES = {
    Reason.TOKEN_LIMIT: "the transcript of {} was cut off by the token limit (max_tokens)",
    Reason.LOOP: "the model kept repeating itself on {}, so words may be missing there",
    Reason.CANCELLED: "the transcription of {} was cancelled",
    Reason.NO_TEXT: "the model wrote nothing for {}, which sounds like speech",
    Reason.MALFORMED_OUTPUT: "the model's output for {} was malformed; kept what could be read",
    Reason.UNRELIABLE_TEXT: "the model is unsure of what is said from {}, so words may be wrong or missing there",
}


@dataclass(frozen=True, eq=False)
class ChunkRequest:
    """`chunk` with its own `options`. The counts say how many retries of each policy led to it."""

    chunk: AudioChunk
    options: Options
    temperature_retry_count: int = 0
    gap_depth: int = 0
    split_depth: int = 0
    is_language_probe: bool = False  # only the language is needed, so no text is decoded and no policy applies
    is_language_inherited: bool = False  # the option `language` was detected in other audio, and not given
    model: str | None = None  # the member of a `RecognizerSet` that takes it
    language_probabilities: Mapping[str, float] | None = None  # a detector's, for a model that reports no language

    def replace_chunk(self, chunk: AudioChunk) -> ChunkRequest:
        """The same request for `chunk`, with its DC offset removed."""
        return replace(self, chunk=center_chunk(chunk))


@dataclass(frozen=True, eq=False)
class DecodedChunk:
    """The `result` of `request`. The times of `problems` are those of the recording."""

    request: ChunkRequest
    result: PieceResult
    problems: tuple[Problem, ...] = ()

    @classmethod
    def from_result(cls, request: ChunkRequest, result: PieceResult) -> DecodedChunk:
        """Derive the problems of a session's `result`, label its segments and trim a final repetition."""
        if not result.language and (probabilities := request.language_probabilities):
            language = max(probabilities, key=probabilities.__getitem__)
            result = replace(result, language=language, language_probabilities=probabilities)
        segments = [
            replace(segment, language=segment.language or result.language, model=request.model)
            for segment in result.segments
        ]
        if result.finish is Finish.LOOP and segments:
            segments[-1] = _trim_repetition(segments[-1])
        chunk, reason = request.chunk, None
        if result.finish is not Finish.STOP:
            reason = Reason(result.finish.value)
        elif not segments and chunk.speech_seconds > MIN_CERTAIN_SPEECH_SECONDS:
            reason = Reason.NO_TEXT
        elif result.malformed:
            reason = Reason.MALFORMED_OUTPUT
        elif result.is_unreliable and segments:
            reason = Reason.UNRELIABLE_TEXT
        problems = (create_problem(chunk.start, chunk.end, reason),) if reason else ()
        return cls(request, replace(result, segments=tuple(segments)), problems)

    @property
    def retry_options(self) -> Options:
        """The request's options with the detected language, which a retry on less audio must not detect anew."""
        options, language = self.request.options, self.result.language
        return {**options, "language": language} if language and "language" in options else options

    @property
    def is_reliable(self) -> bool:
        return self.result.finish is Finish.STOP and not self.result.is_unreliable

    @property
    def is_empty_on_speech(self) -> bool:
        return not self.result.segments and any(problem.reason == Reason.NO_TEXT for problem in self.problems)

    def shift_segments(self, parent: AudioChunk) -> list[Segment]:
        """The segments, timed from the start of `parent`."""
        offset = self.request.chunk.start - parent.start
        return [segment.shift_times(offset) for segment in self.result.segments]


def center_chunk(chunk: AudioChunk) -> AudioChunk:
    return replace(chunk, samples=remove_dc_offset(chunk.samples))


def create_problem(start: float, end: float, reason: Reason) -> Problem:
    return Problem(start, end, reason.value, _MESSAGES[reason].format(f"{start:.1f} s to {end:.1f} s"))


def extract_letters(text: str) -> str:
    """The letters and digits of `text`, without case."""
    return "".join(filter(str.isalnum, text.casefold()))


def count_letters(segments: Iterable[Segment]) -> int:
    """The number of letters and digits in `segments`."""
    return sum(len(extract_letters(segment.text)) for segment in segments)


def split_segment(segment: Segment, text_offset: int) -> tuple[Segment, Segment]:
    """The text and words of `segment` before and after `text_offset`, both with its times."""
    head, tail = segment.text[:text_offset].strip(), segment.text[text_offset:].strip()
    remaining, word_count = len("".join(head.split())), 0
    while word_count < len(segment.words) and (remaining := remaining - len(segment.words[word_count].text)) >= 0:
        word_count += 1
    words = segment.words
    return replace(segment, text=head, words=words[:word_count]), replace(segment, text=tail, words=words[word_count:])


def _trim_repetition(segment: Segment) -> Segment:
    """`segment` up to the end of the first period of the repetition that it ends in."""
    text = segment.text.rstrip("\N{REPLACEMENT CHARACTER}")
    stop = len(text)
    for period in range(1, min(len(text) // 3, _MAX_REPETITION_PERIOD) + 1):
        start = len(text) - period
        while start and text[start - 1] == text[start - 1 + period]:
            start -= 1
        if len(text) - start >= 3 * period:
            stop = min(stop, start + period)
    if 0 < (space := text.find(" ", stop - 1)) < stop + 20:  # complete the word
        stop = space
    return split_segment(segment, stop)[0]
