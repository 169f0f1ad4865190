"""The `serve` subcommand. Slow imports are deferred until the arguments have been parsed."""

import gc
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from audiopy.cli.completion import complete_model, complete_path
from audiopy.cli.extras import require_extra
from audiopy.cli.loading import build_load_request
from audiopy.cli.options import add_load_options, parse_request_options
from audiopy.cli.output import escape_text
from audiopy.errors import OptionError

if TYPE_CHECKING:
    from audiopy.registry import ModelLoadRequest, ModelSpec, Registry


@click.command("serve")
@click.option(
    "--model",
    metavar="PATH|ID",
    multiple=True,
    shell_complete=complete_model,
    help="A model to serve. Repeat it for more. By default auto, which transcribes.",
)
@click.option(
    "--voice",
    metavar="NAME|FILE",
    multiple=True,
    shell_complete=complete_path,
    help="A voice that clients may choose. Repeat it for more.",
)
@click.option(
    "--diarization-model",
    metavar="DIR|ID",
    shell_complete=complete_model,
    help="The model that labels speakers. By default the download `diarization`, if it is installed.",
)
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but a loopback address needs an API key.",
)
@click.option(
    "--port",
    metavar="PORT",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="The TCP port. With 0, any free one.",
)
@click.option(
    "--api-key",
    metavar="KEY",
    envvar="AUDIOPY_API_KEY",
    help="The bearer token that clients must send. Prefer AUDIOPY_API_KEY, which process listings do not show.",
)
@click.option(
    "--max-requests",
    metavar="N",
    type=click.IntRange(min=1),
    default=32,
    show_default=True,
    help="The maximum number of requests that run or wait.",
)
@click.option(
    "--max-upload-mb",
    metavar="MB",
    type=click.IntRange(min=1),
    default=4000,
    show_default=True,
    help="The maximum size of a request's body.",
)
@click.option(
    "--max-total-upload-mb",
    metavar="MB",
    type=click.IntRange(min=1),
    help="The maximum size of all uploads that run or wait. By default twice --max-upload-mb.",
)
@click.option(
    "--max-audio-seconds",
    metavar="SECONDS",
    type=click.IntRange(min=1),
    default=12 * 3600,
    show_default=True,
    help="The maximum duration of an uploaded recording.",
)
@add_load_options()
@click.option("--request-option", metavar="K=V", multiple=True, help="A default for the models that have this option.")
def run_serve(**flags: Any) -> None:
    """Serve OpenAI's audio API, and a web page."""
    with require_extra("server"):
        from audiopy import server
    from audiopy.backend import choose_device

    defaults, host = parse_request_options(flags), flags["host"]
    if flags["diarization_model"]:
        defaults["diarization_model"] = flags["diarization_model"]
    total_upload_mb = flags["max_total_upload_mb"] or 2 * flags["max_upload_mb"]
    settings = server.Settings(
        api_key=flags["api_key"],
        max_requests=flags["max_requests"],
        max_upload_bytes=min(flags["max_upload_mb"], total_upload_mb) * 1_000_000,
        max_total_upload_bytes=total_upload_mb * 1_000_000,
        max_audio_seconds=flags["max_audio_seconds"],
    )
    with server.create_listener(host, flags["port"], settings) as listener:
        choose_device(flags["backend"], flags["device"])  # fails before any download
        # --precision is among the defaults, which apply only to the models that have the option.
        overrides = [{"model": name, "precision": None} for name in flags["model"] or [None]]
        requests = [build_load_request(flags | override, "asr") for override in overrides]
        _check_defaults(requests, defaults)
        models = [server.load_served_model(*request, defaults, flags["voice"]) for request in requests]
        _require_declared_options(defaults, [served.model.spec for served in models])
        if flags["voice"] and all(served.task != "tts" for served in models):
            raise OptionError("--voice needs a --model that speaks")
        catalog = server.Catalog(models)
        gc.set_threshold(700)  # restore frequent collections, since a server is long-lived

        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        # uvicorn finishes its requests and then raises the signal again, which then means a clean exit.
        with suppress(KeyboardInterrupt):
            click.echo(escape_text(f"serving {', '.join(catalog.models)} at {address}"), err=True)
            server.serve_catalog(listener, catalog, settings)


def _check_defaults(requests: Sequence[tuple[Registry, ModelLoadRequest]], defaults: Mapping[str, object]) -> None:
    """Validate `defaults` against the specs of `requests`, before any download."""
    candidate_specs = []
    for registry, request in requests:
        if match := registry.find_package(request):
            candidate_specs.append(spec := match[0].for_variant(match[1].variant))
            registry.check_package_options(*match, {key: defaults[key] for key in defaults if key in spec.options})
        else:
            candidate_specs += registry.list_candidate_specs(request.family_hint, request.model_spec_override)
    _require_declared_options(defaults, candidate_specs)


def _require_declared_options(defaults: Mapping[str, object], specs: Sequence[ModelSpec]) -> None:
    if unused := set(defaults).difference(*(spec.options for spec in specs)):
        raise OptionError(f"no served model has the option {min(unused)!r}")
