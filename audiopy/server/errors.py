"""Errors in OpenAI's schema."""

import asyncio
import logging
from typing import Any

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from audiopy.errors import AudioError, ModelError, OptionError

logger = logging.getLogger(__name__)

MODEL_FAILURE_MESSAGE = "the model failed; see the server log"
_ERROR_TYPES = {429: "rate_limit_error", 500: "server_error", 503: "server_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_MAX_MESSAGE_CHARACTERS = 1000  # a message may quote the request


class ApiError(Exception):
    """An error response with the HTTP `status`. `param` names the request field at fault."""

    def __init__(self, message: str, *, status: int = 400, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.fields: dict[str, Any] = {
            "message": _sanitize_text(message),
            "type": _ERROR_TYPES.get(status, "invalid_request_error"),
            "param": param and _sanitize_text(param),
            "code": code,
        }

    def build_response(self) -> JSONResponse:
        return JSONResponse({"error": self.fields}, self.status, _HEADERS.get(self.status))


def to_api_error(error: BaseException) -> ApiError:
    """Convert `error` to a response. Internal errors may contain server paths, so their details are only logged."""
    match error:
        case ApiError():
            return error
        case asyncio.CancelledError():  # by a second Ctrl-C
            return ApiError("the server was stopped", status=503)
        case HTTPException():
            return ApiError(error.detail, status=error.status_code)
        case AudioError():
            return ApiError(str(error), param="file", code="invalid_audio")
        case OptionError(option="speaker_voices"):  # which a client can set only through this field
            return ApiError(str(error), param="known_speaker_references", code="invalid_value")
        case OptionError():
            return ApiError(str(error), param=error.option, code="invalid_value")
        case ModelError():
            logger.error("a request failed: %s", error, exc_info=error.__cause__)
            return create_model_error()
        case ValidationError():
            first_error = error.errors()[0]
            param = ".".join(map(str, first_error["loc"])) or None
            return ApiError(f"{param or 'the request'}: {first_error['msg']}", param=param, code="invalid_value")
    logger.error("a request failed", exc_info=error)
    return ApiError("internal server error; see the server log", status=500)


def create_model_error() -> ApiError:
    """Return the error for a model that failed, without the details, which may contain server paths."""
    return ApiError(MODEL_FAILURE_MESSAGE, status=500, code="model_failure")


def create_unsupported_error(model: str, param: str, action: str | None = None) -> ApiError:
    """Return the error for a `param` that `model` does not accept, or for an `action` that it cannot perform."""
    message = f"the model {model} cannot {action}" if action else f"the model {model} does not take {param}"
    return ApiError(message, param=param, code="unsupported_parameter")


def _sanitize_text(text: str) -> str:
    return text[:_MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
