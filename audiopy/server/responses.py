"""A transcript in the schemas of OpenAI's responses. Fields for which audiopy has no value are omitted."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from starlette.responses import JSONResponse, Response

from audiopy.output import render
from audiopy.problems import Problem, Reason
from audiopy.server.errors import MODEL_FAILURE_MESSAGE
from audiopy.tasks import Segment, Transcript
from audiopy.tasks.transcript import join_texts

TranscriptFormat = Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"]
Fields = dict[str, object]

UPLOAD_NAME = "the upload"
_SUBTITLE_FORMATS = ("srt", "vtt")
_MAX_HEADER_PROBLEMS = 12  # proxies reject more than 4 KB of headers


class ResponseBuilder:
    """Builds one request's response in `format`, whole or as events."""

    def __init__(self, format: TranscriptFormat, *, is_translation: bool, has_words: bool) -> None:
        self._format = format
        self._is_translation = is_translation
        self._has_words = has_words
        self._streamed_segments: list[Segment] = []

    def build_response(self, transcript: Transcript) -> Response:
        """The unstreamed response for `transcript`."""
        headers = _build_problem_headers(transcript.problems)
        if self._format == "text":
            return Response(transcript.text + "\n", headers=headers, media_type="text/plain")
        if self._format in _SUBTITLE_FORMATS:
            media_type = "text/vtt" if self._format == "vtt" else "text/plain"
            return Response(render(transcript, self._format), headers=headers, media_type=media_type)
        usage = describe_usage(transcript.duration)
        return JSONResponse(self._describe_transcript(transcript) | {"usage": usage}, headers=headers)

    def build_segment_events(self, segment: Segment) -> list[Fields]:
        """The events for the next `segment` of a stream."""
        segments = self._streamed_segments
        segments.append(segment)
        event = {"type": "transcript.text.delta", "delta": get_last_delta(segments)} | describe_position(segment)
        if self._format != "diarized_json":
            return [event]
        turn = _describe_turn(len(segments) - 1, segment)
        return [event | {"segment_id": turn["id"]}, turn]

    def build_done_event(self, transcript: Transcript) -> Fields:
        """The last event of a stream, for the whole `transcript`."""
        event = {"type": "transcript.text.done"} | self._describe_transcript(transcript)
        if self._format in _SUBTITLE_FORMATS:
            event["subtitles"] = {format: render(transcript, format) for format in _SUBTITLE_FORMATS}
        return event

    def _describe_transcript(self, transcript: Transcript) -> Fields:
        fields = {"text": transcript.text} | describe_problems(transcript.problems)
        if self._format in ("verbose_json", "diarized_json"):
            describe = _describe_turn if self._format == "diarized_json" else _describe_segment
            fields |= {
                "task": "translate" if self._is_translation else "transcribe",
                "language": "english" if self._is_translation else transcript.language,
                "duration": round(transcript.duration, 3),
                "segments": [describe(index, segment) for index, segment in enumerate(transcript.segments)],
            }
        if self._has_words:
            words = (word for segment in transcript.segments for word in segment.words)
            fields["words"] = [{"word": word.text} | _describe_times(word.start, word.end) for word in words]
        return fields


def describe_usage(duration: float) -> Fields:
    """The `usage` object for `duration` seconds of audio."""
    return {"type": "duration", "seconds": round(duration, 3)}


def get_last_delta(segments: list[Segment]) -> str:
    """The text that the last of `segments` appends to that of the others."""
    previous_text = next(
        (segments[index].text for index in reversed(range(len(segments) - 1)) if segments[index].text), ""
    )
    return join_texts([previous_text, segments[-1].text]).removeprefix(previous_text)


def describe_position(segment: Segment) -> Fields:
    """The times of `segment`, and its speaker if it has one."""
    return _describe_times(segment.start, segment.end) | (
        {} if segment.speaker is None else {"speaker": segment.speaker}
    )


def describe_problems(problems: Sequence[Problem]) -> Fields:
    """The fields for `problems`, or none if it is empty. `warnings` repeats the problems of the file itself."""
    if not problems:
        return {}
    fields: Fields = {"truncated": True, "problems": [_describe_problem(problem) for problem in problems]}
    return fields | ({"warnings": warnings} if (warnings := _list_warnings(problems)) else {})


def _describe_problem(problem: Problem) -> Fields:
    message = MODEL_FAILURE_MESSAGE if problem.reason == Reason.MODEL_FAILURE else problem.message  # it has paths
    return _describe_times(problem.start, problem.end) | {"reason": problem.reason, "message": message}


def _list_warnings(problems: Sequence[Problem]) -> list[str]:
    return [f"{UPLOAD_NAME}: {problem.message}" for problem in problems if problem.reason == Reason.CORRUPT_AUDIO]


def _build_problem_headers(problems: Sequence[Problem]) -> dict[str, str]:
    """The headers for `problems`. Beyond `_MAX_HEADER_PROBLEMS`, the last interval extends over the rest."""
    if not problems:
        return {}
    *listed, last = problems[:_MAX_HEADER_PROBLEMS]
    listed.append(replace(last, end=max(problem.end for problem in problems[len(listed) :])))
    intervals = [_describe_times(problem.start, problem.end) | {"reason": problem.reason} for problem in listed]
    headers = {"Audiopy-Truncated": "true", "Audiopy-Problems": json.dumps(intervals)}
    if warnings := _list_warnings(problems)[:_MAX_HEADER_PROBLEMS]:
        headers["Audiopy-Warnings"] = json.dumps(warnings)
    return headers


def _describe_times(start: float, end: float) -> Fields:
    return {"start": round(float(start), 3), "end": round(float(end), 3)}


def _describe_segment(index: int, segment: Segment) -> Fields:
    logprob_field = {} if segment.avg_logprob is None else {"avg_logprob": round(segment.avg_logprob, 4)}
    return {"id": index, "text": segment.text} | describe_position(segment) | logprob_field


def _describe_turn(index: int, segment: Segment) -> Fields:
    return {"id": f"seg_{index}", "type": "transcript.text.segment", "text": segment.text} | describe_position(segment)
