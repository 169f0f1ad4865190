"""Assembles the routes and the middleware."""

from pathlib import Path

from fastapi import APIRouter, FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles

from audiopy.errors import ModelError
from audiopy.server import realtime, speech, transcriptions
from audiopy.server.admission import RequestLimiter
from audiopy.server.errors import ApiError, to_api_error
from audiopy.server.metrics import MetricsMiddleware
from audiopy.server.models import Catalog, CatalogDependency, ServedRecognizer, ServedSynthesizer
from audiopy.server.security import SecurityMiddleware
from audiopy.server.settings import Settings

_PAGE_DIRECTORY = Path(__file__).with_name("page")
_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)

router = APIRouter()


@router.get("/")
async def get_page() -> Response:
    return FileResponse(_PAGE_DIRECTORY / "index.html", headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY})


@router.get("/health")
async def get_health(catalog: CatalogDependency) -> dict[str, str]:
    try:
        for served in catalog.models.values():
            served.model.check_files()
    except ModelError as error:
        raise ApiError("a model's file has changed; restart the server", status=503, code="model_failure") from error
    return {"status": "ok"}


@router.get("/metrics")
async def get_metrics() -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/models")
async def list_models(catalog: CatalogDependency) -> dict[str, object]:
    return {"object": "list", "data": [served.describe_model() for served in catalog.models.values()]}


@router.get("/v1/models/{name:path}")
async def get_model(name: str, catalog: CatalogDependency) -> dict[str, object]:
    """Describe the model `name`, which may be an OpenAI alias."""
    return (
        catalog.models.get(name) or catalog.find_model(name, ServedSynthesizer if "tts" in name else ServedRecognizer)
    ).describe_model()


async def _handle_http_exception(request: Request, error: Exception) -> Response:
    return to_api_error(error).build_response()


def create_app(catalog: Catalog, settings: Settings) -> FastAPI:
    """Return the application that serves `catalog` with `settings`."""
    # FastAPI's own documentation pages load their scripts from other sites.
    app = FastAPI(openapi_url=None, exception_handlers={HTTPException: _handle_http_exception})
    app.state.catalog, app.state.settings, app.state.limiter = catalog, settings, RequestLimiter(settings.max_requests)
    app.state.realtime_sessions = set()
    for routes in (router, transcriptions.router, speech.router, realtime.router):
        app.include_router(routes)
    app.mount("/page", StaticFiles(directory=_PAGE_DIRECTORY))
    app.add_middleware(SecurityMiddleware, settings=settings)
    app.add_middleware(MetricsMiddleware)
    return app
