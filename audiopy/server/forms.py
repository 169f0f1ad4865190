"""Parses the multipart form of a transcription request."""

from base64 import b64decode
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress

from starlette.datastructures import FormData
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from audiopy.server.errors import ApiError

REFERENCES_FIELD = "known_speaker_references"
_MAX_FIELDS = 300
_MAX_FIELD_CHARACTERS = 100_000
_MAX_TOTAL_FIELD_BYTES = 30_000_000


class _FormParser(MultiPartParser):
    """Limits the total size of the fields, since those that hold recordings need more than the others' limit."""

    def on_part_end(self) -> None:
        super().on_part_end()
        name, value = self.items[-1]
        if isinstance(value, str):
            self.max_part_size -= len(value.encode(errors="replace"))
            if len(value) > _MAX_FIELD_CHARACTERS and name.removesuffix("[]") != REFERENCES_FIELD:
                raise MultiPartException(f"the field {name} is longer than {_MAX_FIELD_CHARACTERS} characters")


@asynccontextmanager
async def open_form(request: Request) -> AsyncIterator[FormData]:
    """The form of `request`, whose file is closed on exit. It is empty unless the body is a multipart form."""
    form = FormData()
    if request.headers.get("Content-Type", "").lower().startswith("multipart/form-data"):
        async with aclosing(request.stream()) as stream:
            limits = {"max_files": 1, "max_fields": _MAX_FIELDS, "max_part_size": _MAX_TOTAL_FIELD_BYTES}
            try:
                form = await _FormParser(request.headers, stream, **limits).parse()
            except MultiPartException as error:
                raise ApiError(error.message) from error
    try:
        yield form
    finally:
        await form.close()


def parse_known_speakers(names: Sequence[str], references: Sequence[str]) -> dict[str, bytes]:
    """The content of each of the data URLs `references`, by the corresponding one of `names`."""
    if not len(references) == len(names) == len(set(names)):
        message = f"known_speaker_names must have a different name for each of the {len(references)} {REFERENCES_FIELD}"
        raise ApiError(message, param="known_speaker_names", code="invalid_value")
    return dict(zip(names, map(_decode_data_url, references), strict=True))


def _decode_data_url(url: str) -> bytes:
    header, _, data = url.partition(",")
    with suppress(ValueError):
        if header.startswith("data:") and header.endswith(";base64"):
            return b64decode(data)
    message = f"each of {REFERENCES_FIELD} must be a data URL, as in data:audio/wav;base64,..."
    raise ApiError(message, param=REFERENCES_FIELD, code="invalid_value")
