"""/v1/realtime: the transcription sessions of OpenAI's Realtime API, over a WebSocket."""

import asyncio
import secrets
import time
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from queue import Empty, Queue
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import AfterValidator, BaseModel, Field, ValidationError
from starlette.requests import ClientDisconnect

from audiopy.errors import OptionError
from audiopy.server.admission import AdmittedRequest, RequestContext
from audiopy.server.errors import ApiError, to_api_error
from audiopy.server.models import Catalog, CatalogDependency, ServedRecognizer
from audiopy.server.realtime_transcriber import Command, Input, RealtimeTranscriber, SessionConfig
from audiopy.server.responses import Fields

router = APIRouter()

_MAX_QUEUED_BLOCKS = 300  # of at most a second; a full queue applies backpressure
_POLL_INTERVAL_SECONDS = 0.05


class _AudioFormat(BaseModel):
    type: Literal["audio/pcm"] = "audio/pcm"
    rate: int = Field(24_000, ge=8_000, le=192_000)


class _Transcription(BaseModel, extra="allow"):
    """Extra fields are the model's options."""

    model: str | None = None


class _AudioInput(BaseModel):
    format: _AudioFormat | None = None
    transcription: _Transcription | None = None
    turn_detection: dict[str, object] | None = None
    noise_reduction: None = None


class _Audio(BaseModel):
    input: _AudioInput = _AudioInput()


class _SessionUpdate(BaseModel):
    type: Literal["transcription"] = "transcription"
    audio: _Audio = _Audio()


class _ClientEvent(BaseModel):
    type: Literal[
        "session.update", "input_audio_buffer.append", "input_audio_buffer.commit", "input_audio_buffer.clear"
    ]
    event_id: str | None = None
    session: _SessionUpdate = _SessionUpdate()
    audio: Annotated[bytes, AfterValidator(lambda text: b64decode(text, validate=True))] = b""


@router.websocket("/v1/realtime")
async def handle_realtime_session(socket: WebSocket, catalog: CatalogDependency, context: AdmittedRequest) -> None:
    recognizer = catalog.find_model(socket.query_params.get("model"), ServedRecognizer)
    await socket.accept()
    session = _RealtimeSession(socket, catalog, context, SessionConfig(recognizer, recognizer.resolve_options({})))
    socket.app.state.realtime_sessions.add(session)
    context.resources.callback(socket.app.state.realtime_sessions.remove, session)
    await session.run_session()


class _RealtimeSession:
    def __init__(self, socket: WebSocket, catalog: Catalog, context: RequestContext, config: SessionConfig) -> None:
        self._socket, self._catalog, self._context, self._config = socket, catalog, context, config
        self._id = f"sess_{secrets.token_hex(8)}"
        self._fields: dict[str, object] = {}
        self._input_queue = Queue[Input](_MAX_QUEUED_BLOCKS)
        self._has_audio = False
        self._trailing_byte = b""
        self._is_closing = False
        self._close_reason = ""

    def request_close(self) -> None:
        """Close the session once the audio that has arrived is transcribed."""
        self._is_closing = True

    async def run_session(self) -> None:
        transcriber = RealtimeTranscriber(self._config, self._context.cancel)
        await self._send_session_event("session.created")
        self._context.resources.callback(asyncio.create_task(self._receive_events()).cancel)
        try:
            async for event in self._context.iter_in_thread(transcriber.iter_events(self._iter_inputs())):
                await self._send_event(event)
            await self._socket.close(1001, self._close_reason)
        except ClientDisconnect:
            pass
        except Exception as error:
            await self._send_event({"type": "error", "error": to_api_error(error).fields})
            await self._socket.close(1011)

    def _iter_inputs(self) -> Iterator[Input]:
        state, idle_since = self._socket.app.state, time.monotonic()
        timeout_seconds = state.settings.idle_timeout_seconds
        while not self._context.cancel.is_set():
            if state.limiter.is_full and time.monotonic() - idle_since > timeout_seconds and self._input_queue.empty():
                self._close_reason = f"the session was idle for {timeout_seconds:g} s, and the server is busy"
                self.request_close()
            if self._is_closing:
                yield from [self._input_queue.get() for _ in range(self._input_queue.qsize())]
                yield from [Command.COMMIT] if self._has_audio else []
                return
            with suppress(Empty):
                yield self._input_queue.get(timeout=_POLL_INTERVAL_SECONDS)
                idle_since = time.monotonic()

    async def _receive_events(self) -> None:
        try:
            while (message := await self._socket.receive())["type"] == "websocket.receive":
                event_id = None
                try:
                    event = _ClientEvent.model_validate_json(message.get("text") or message.get("bytes") or "")
                    event_id = event.event_id
                    await self._handle_event(event)
                except (ApiError, OptionError, ValidationError) as error:
                    await self._send_event(
                        {"type": "error", "error": to_api_error(error).fields | {"event_id": event_id}}
                    )
        except ClientDisconnect:
            pass
        finally:
            self._context.cancel.set()

    async def _handle_event(self, event: _ClientEvent) -> None:
        if event.type == "session.update":
            self._update_config(event.session.audio.input)
            await self._enqueue_input(self._config)
            await self._send_session_event("session.updated")
        elif event.type == "input_audio_buffer.append":
            data = self._trailing_byte + event.audio
            samples = np.frombuffer(data, "<i2", len(data) // 2)
            self._trailing_byte, self._has_audio = data[samples.nbytes :], self._has_audio or bool(data)
            for start in range(0, len(samples), self._config.sample_rate):
                await self._enqueue_input(samples[start : start + self._config.sample_rate])
        elif event.type == "input_audio_buffer.commit" and not self._has_audio:
            raise ApiError("no audio has arrived since the last commit", code="input_audio_buffer_commit_empty")
        else:
            self._trailing_byte, self._has_audio = b"", False
            await self._enqueue_input(Command.COMMIT if event.type == "input_audio_buffer.commit" else Command.CLEAR)

    def _update_config(self, update: _AudioInput) -> None:
        if requested := update.transcription:
            recognizer = self._catalog.find_model(requested.model or self._config.recognizer.name, ServedRecognizer)
            fields = {
                name: value
                for name, value in (self._fields | (requested.model_extra or {})).items()
                if value is not None
            }
            self._config = replace(self._config, recognizer=recognizer, options=recognizer.resolve_options(fields))
            self._fields = fields
        if update.format:
            self._config = replace(self._config, sample_rate=update.format.rate)
        if "turn_detection" in update.model_fields_set:
            self._config = replace(self._config, commits_at_pauses=update.turn_detection is not None)

    async def _enqueue_input(self, item: Input) -> None:
        while self._input_queue.full():
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        self._input_queue.put_nowait(item)

    async def _send_session_event(self, event_type: str) -> None:
        audio = {
            "format": {"type": "audio/pcm", "rate": self._config.sample_rate},
            "transcription": {"model": self._config.recognizer.name} | self._fields,
            "turn_detection": {"type": "server_vad"} if self._config.commits_at_pauses else None,
        }
        await self._send_event(
            {"type": event_type, "session": {"id": self._id, "type": "transcription", "audio": {"input": audio}}}
        )

    async def _send_event(self, event: Fields) -> None:
        try:
            await self._socket.send_json(event | {"event_id": f"event_{secrets.token_hex(8)}"})
        except WebSocketDisconnect as error:
            raise ClientDisconnect from error
