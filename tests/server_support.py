"""Servers on loopback for tests to call."""

import http.client
import io
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import httpx
import numpy as np
import openai
import soundfile
from prometheus_client.parser import text_string_to_metric_families

import audiopy
from audiopy.audio import AudioReader
from audiopy.generation import Cancelled, Stage, run_unbatched
from audiopy.server import Catalog, Settings, create_listener, load_served_model
from audiopy.server.models import ServedRecognizer
from audiopy.server.runner import create_server
from support import CLIPS, DIGITS, resolve_package

_TIMEOUT_SECONDS = 60
SETTINGS = Settings(
    api_key=None, max_requests=8, max_upload_bytes=20_000_000, max_total_upload_bytes=200_000_000, max_audio_seconds=600
)


class ServerHandle:
    def __init__(self, port, api_key):
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key=api_key or "unused", max_retries=0, timeout=60)
        self.http = httpx.Client(base_url=self.url, timeout=60)

    def transcribe(self, file, model="whisper-1", **fields):
        return self.openai.audio.transcriptions.create(file=file, model=model, **fields)

    def post_without_waiting(self, path, **content):
        """Post `content` to `path` without reading the response. The client disconnects after the `with` block."""
        request = self.http.build_request("POST", path, **content)
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        connection.request("POST", path, request.read(), dict(request.headers))
        return closing(connection)

    def get_metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = (sample for family in families for sample in family.samples)
        return sum(sample.value for sample in samples if sample.name == name and sample.labels == labels)


@contextmanager
def run_server(*models, **overrides):
    settings = replace(SETTINGS, **overrides)
    server = create_server(Catalog(models), settings)
    with create_listener("127.0.0.1", 0, settings) as listener:
        handle = ServerHandle(listener.getsockname()[1], settings.api_key)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            with handle.openai, handle.http:
                yield handle
        finally:
            server.should_exit = True
            thread.join()


def load_test_model(model, *voices, **defaults):
    return load_served_model(audiopy.Registry.default(), audiopy.ModelLoadRequest(model), defaults, voices)


def load_instrumented_digits(before_chunk=lambda chunk: (), rewrite_text=lambda text: text, max_rows=None):
    """Return the digits model with test hooks.

    The coroutine `before_chunk` runs first for each chunk, `rewrite_text` maps each segment's text, and `max_rows`
    replaces the session's row budget.
    """
    package = resolve_package(DIGITS)
    weights = audiopy.Registry.default().families[package.spec.family].load(package)

    def create_session(backend):
        session = weights.session(backend)
        recognize_original = session.recognize_chunk

        def recognize_chunk(chunk):
            yield from before_chunk(chunk)
            result = yield from recognize_original(chunk)
            segments = tuple(replace(segment, text=rewrite_text(segment.text)) for segment in result.segments)
            return replace(result, segments=segments)

        session.recognize_chunk = recognize_chunk
        session.budget = session.budget._replace(rows=max_rows or session.budget.rows)
        return session

    model = audiopy.Model(package.spec, SimpleNamespace(variant=None, session=create_session), 1)
    return ServedRecognizer("digits", model, {})


class ChunkGate:
    """A `before_chunk` hook that blocks chunks of at least `min_seconds` until `opened` is set.

    Blocked chunks poll in encoder steps, so the scheduler still admits and cancels chunks, and after the gate opens
    they all reach decoding together.
    """

    def __init__(self, min_seconds=0):
        self.min_seconds, self.blocked_count = min_seconds, 0
        self.opened, self.cancelled = threading.Event(), threading.Event()

    def __call__(self, chunk):
        if len(chunk.samples) < self.min_seconds * 24_000:
            return
        self.blocked_count += 1
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        try:
            while not (yield from run_unbatched(Stage.ENCODER, lambda: self.opened.wait(0.005))):
                assert time.monotonic() < deadline, f"the gate was not opened within {_TIMEOUT_SECONDS} s"
        except Cancelled:
            self.cancelled.set()
            raise


def wait_until(condition):
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"the condition was not met within {_TIMEOUT_SECONDS} s"
        time.sleep(0.01)


def concatenate_clips(sample_rate=24_000, repeat_count=1):
    """The demo's clips, each followed by 4 s of silence."""
    clips = (np.concatenate(list(AudioReader(path, sample_rate))) for path in CLIPS)
    return np.tile(np.concatenate([np.pad(clip, (0, 4 * sample_rate)) for clip in clips]), repeat_count)


def encode_audio_file(samples, sample_rate=24_000, file_format="WAV"):
    file = io.BytesIO()
    soundfile.write(file, samples, sample_rate, format=file_format)
    return file.getvalue()
