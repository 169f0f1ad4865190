"""/v1/audio/transcriptions and /v1/audio/translations"""

from collections.abc import Iterator
from typing import Any, BinaryIO, Literal, cast

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field
from starlette.datastructures import FormData, UploadFile

from audiopy.server.admission import AdmittedRequest
from audiopy.server.errors import ApiError, create_unsupported_error
from audiopy.server.forms import REFERENCES_FIELD, open_form, parse_known_speakers
from audiopy.server.metrics import AUDIO_SECONDS
from audiopy.server.models import CatalogDependency, ServedRecognizer
from audiopy.server.responses import UPLOAD_NAME, ResponseBuilder, TranscriptFormat
from audiopy.server.streaming import create_sse_response
from audiopy.tasks import Options

router = APIRouter()

_LIST_FIELDS = ("timestamp_granularities", "keywords", "languages", "include", "known_speaker_names", REFERENCES_FIELD)


class _TranscriptionRequest(BaseModel, extra="allow"):
    """Extra fields are the model's options."""

    model: str | None = None
    response_format: TranscriptFormat = "json"
    stream: bool = False
    timestamp_granularities: list[Literal["word", "segment"]] = []
    chunking_strategy: Literal["auto"] = "auto"
    chunking_type: Literal["server_vad"] = Field("server_vad", alias="chunking_strategy[type]")
    known_speaker_names: list[str] = []
    known_speaker_references: list[str] = []


class _Upload:
    """The uploaded file, under a name that is safe in messages and logs and gives the decoder no format hint."""

    name = UPLOAD_NAME

    def __init__(self, file: BinaryIO) -> None:
        self.read, self.seek, self.tell, self.seekable = file.read, file.seek, file.tell, file.seekable


@router.post("/v1/audio/transcriptions")
@router.post("/v1/audio/translations")
async def create_transcription(request: Request, catalog: CatalogDependency, context: AdmittedRequest) -> Response:
    """Transcribe or translate the upload in `request`, with a model in `catalog`."""
    form = await context.resources.enter_async_context(open_form(request))
    upload, fields = _get_upload(form), _parse_fields(form)
    recognizer, translate = (
        catalog.find_model(fields.model, ServedRecognizer),
        request.scope["path"].endswith("translations"),
    )
    options = _resolve_options(recognizer, fields, translate)
    builder = ResponseBuilder(
        fields.response_format,
        is_translation=bool(options.get("translate")),
        has_words=bool(options.get("word_timestamps")),
    )
    max_duration = request.app.state.settings.max_audio_seconds

    def iter_output() -> Iterator[Any]:
        """The events of a streamed response, or else the one response."""
        stream = recognizer.model.stream(upload, cancel=context.cancel, max_duration=max_duration, **options)
        for segment in stream if fields.stream else ():
            yield from builder.build_segment_events(segment)
        transcript = stream.collect()
        AUDIO_SECONDS.labels(recognizer.name).inc(transcript.duration)
        yield builder.build_done_event(transcript) if fields.stream else builder.build_response(transcript)

    context.cancel_on_disconnect(request)
    if fields.stream:
        return await create_sse_response(context.iter_in_thread(iter_output()))
    (response,) = [response async for response in context.iter_in_thread(iter_output())]
    return cast(Response, response)


def _get_upload(form: FormData) -> BinaryIO:
    if not isinstance(file := form.get("file"), UploadFile):
        raise ApiError("file must be an uploaded file, in a multipart form", param="file", code="invalid_value")
    if not file.size:
        raise ApiError(f"{_Upload.name}: the file is empty", param="file", code="invalid_audio")
    return cast(BinaryIO, _Upload(file.file))


def _parse_fields(form: FormData) -> _TranscriptionRequest:
    names = {key: key.removesuffix("[]") for key in form if key != "file"}
    return _TranscriptionRequest.model_validate(
        {name: form.getlist(key) if name in _LIST_FIELDS else form[key] for key, name in names.items()}
    )


def _resolve_options(recognizer: ServedRecognizer, fields: _TranscriptionRequest, translate: bool) -> Options:
    overrides, capabilities = dict(fields.model_extra or {}), recognizer.model.capabilities
    if translate:
        overrides["translate"] = True
    if "word" in fields.timestamp_granularities:
        if not capabilities.word_timestamps:
            raise create_unsupported_error(recognizer.name, "timestamp_granularities", "produce word timestamps")
        if fields.response_format != "verbose_json":
            raise ApiError("word times need the response_format verbose_json", param="response_format")
        overrides["word_timestamps"] = True
    elif fields.response_format in ("srt", "vtt") and capabilities.word_timestamps:
        overrides.setdefault("word_timestamps", True)
    if translate and not capabilities.translation:
        raise create_unsupported_error(recognizer.name, "model", "translate")
    options = recognizer.resolve_options(overrides)
    has_speakers = capabilities.speakers or options["split_channels"] or options["audio_track"] == "all"
    if voices := parse_known_speakers(fields.known_speaker_names, fields.known_speaker_references):
        return recognizer.enable_diarization(options, "known_speaker_names") | {"speaker_voices": voices}
    if fields.response_format == "diarized_json" and not has_speakers:
        return recognizer.enable_diarization(options, "response_format")
    return options
