"""/v1/audio/speech"""

from base64 import b64encode
from collections.abc import Iterator
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field
from starlette.responses import StreamingResponse

from audiopy.audio.encoding import AUDIO_FORMATS, encode_to_stream
from audiopy.errors import AudiopyError, ModelError, OptionError
from audiopy.problems import Reason
from audiopy.server.admission import AdmittedRequest
from audiopy.server.metrics import AUDIO_SECONDS
from audiopy.server.models import CatalogDependency, ServedSynthesizer
from audiopy.server.responses import describe_problems
from audiopy.server.streaming import create_sse_response, prefetch_first_item

router = APIRouter()

_OUTPUT_SAMPLE_RATE = 24_000  # raw PCM has no header, and clients expect this


class _CustomVoice(BaseModel):
    id: str


class _SpeechRequest(BaseModel, extra="allow"):
    """Extra fields are the model's options."""

    input: str = Field(max_length=4096)
    model: str | None = None
    voice: str | _CustomVoice | None = None
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] = "mp3"
    speed: float = Field(1, ge=0.25, le=4)
    stream_format: Literal["audio", "sse"] = "audio"


@router.post("/v1/audio/speech")
async def create_speech(request: Request, catalog: CatalogDependency, context: AdmittedRequest) -> Response:
    """Stream the speech for `request`, from a model in `catalog`."""
    fields = _SpeechRequest.model_validate_json(await request.body())
    synthesizer = catalog.find_model(fields.model, ServedSynthesizer)
    voice = synthesizer.resolve_voice(fields.voice.id if isinstance(fields.voice, _CustomVoice) else fields.voice)
    options = synthesizer.resolve_options(fields.model_extra or {})
    speech = synthesizer.model.speak_stream(fields.input, voice=voice, cancel=context.cancel, **options)

    def iter_audio_chunks() -> Iterator[bytes]:
        try:
            yield from encode_to_stream(
                speech, speech.sample_rate, fields.response_format, output_rate=_OUTPUT_SAMPLE_RATE, speed=fields.speed
            )
        except AudiopyError as error:
            if voice and f"{voice}:" in str(error):  # the file changed after startup; do not expose its path
                raise ModelError(str(error)) from error
            if isinstance(error, OptionError):  # the options and the voice are valid, which leaves the text
                error.option = error.option or "input"
            raise
        AUDIO_SECONDS.labels(synthesizer.name).inc(speech.metrics.audio_duration_ms / 1000)

    def iter_body_chunks() -> Iterator[bytes]:
        yield from iter_audio_chunks()
        # The headers are already sent, so only an incomplete transfer can show a limit that the client did not set.
        for problem in speech.problems:
            if problem.reason == Reason.TOKEN_LIMIT and not options.get("max_tokens"):
                raise ModelError(problem.message)

    def iter_events() -> Iterator[dict[str, object]]:
        for chunk in iter_audio_chunks():
            yield {"type": "speech.audio.delta", "audio": b64encode(chunk).decode()}
        yield {"type": "speech.audio.done", "truncated": False} | describe_problems(speech.problems)

    context.cancel_on_disconnect(request)
    executor = synthesizer.queue.get_executor(fields.input)
    if fields.stream_format == "sse":
        return await create_sse_response(context.iter_in_thread(iter_events(), executor))
    audio = await prefetch_first_item(context.iter_in_thread(iter_body_chunks(), executor))
    return StreamingResponse(audio, media_type=AUDIO_FORMATS[fields.response_format].media_type)
