"""Transcribes planned files on a Ray cluster.

Workers only read. The caller writes each transcript, so a worker that dies leaves no partial file.
"""

import logging
import os
import secrets
import signal
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from threading import Event
from typing import Any

from audiopy.backend import get_cpu_count, list_backends
from audiopy.batch.file_job import FileJob
from audiopy.batch.local_executor import FileResult, deliver_result, iter_file_results
from audiopy.errors import AudioError, AudiopyError, ModelError, OptionError
from audiopy.model import Model
from audiopy.registry.registry import ModelLoadRequest, Registry
from audiopy.tasks import Progress, Transcript

_DEFAULT_THREADS = 4  # for each worker, unless the request sets threads
_MAX_GROUP_FILES = 8  # files that one worker transcribes as a batch
_MAX_GROUP_BYTES = 4 << 20  # short files are grouped so that they share batches
_MAX_SUBMITTED_GROUPS = 2000  # a backlog large enough to trigger autoscaling
_POLL_INTERVAL_SECONDS = 0.2
_GPU_BACKENDS = ("cuda", "auto")


def transcribe_on_cluster(
    address: str,
    request: ModelLoadRequest,
    jobs: Sequence[FileJob],
    options: Mapping[str, object],
    render_options: Mapping[str, Any],
    *,
    cancel: Event,
    progress: Callable[[Progress], object] | None = None,
) -> Iterator[FileResult]:
    """Transcribe `jobs` with the model of `request`, and yield the results in order of completion.

    `address` is that of a running cluster, or "local" to start one on this machine. `options`, `render_options`,
    `cancel` and `progress` are those of `transcribe_files`.
    """
    if request.device:
        raise OptionError(f"Ray assigns each worker its GPU, so the device cannot be set to {request.device}")
    request = replace(request, model_path=_to_worker_path(request.model_path))
    if request.model_spec_override:
        request = replace(request, model_spec_override=_to_worker_path(request.model_spec_override))
    options = _to_worker_options(options)
    with _connect_to_cluster(address, request.backend) as ray:
        max_node_cpus = int(max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]))
        threads = min(request.threads or _DEFAULT_THREADS, max_node_cpus or _DEFAULT_THREADS)
        resources = ray.cluster_resources()
        gpu_count = int(resources.get("GPU", 0)) if request.backend in _GPU_BACKENDS else 0
        if request.backend == "cuda" and not gpu_count:
            raise OptionError(f"{address}: the Ray cluster has no GPU for the backend 'cuda'")
        # Ray shows each worker only its own GPU. Without max_calls=0 it would end a GPU's worker after every task.
        task = ray.remote(num_cpus=threads, num_gpus=int(gpu_count > 0), max_calls=0)(_transcribe_on_worker)
        waiting = _group_jobs(jobs, gpu_count or int(resources.get("CPU", 0)) // threads)
        running: dict[object, list[int]] = {}
        while (waiting or running) and not cancel.is_set():
            while waiting and len(running) < _MAX_SUBMITTED_GROUPS:
                group = waiting.pop()
                sources = [jobs[index].source.absolute() for index in group]
                running[task.remote(replace(request, threads=threads), sources, dict(options))] = group
            for reference in ray.wait(list(running), timeout=_POLL_INTERVAL_SECONDS)[0]:
                group = running.pop(reference)
                try:
                    results = ray.get(reference)
                except ray.exceptions.RayError as error:  # Ray has already retried on other workers
                    if isinstance(cause := getattr(error, "cause", error), AudiopyError):  # the model or an option
                        raise cause from None
                    if len(group) > 1:  # isolate the file that fails
                        waiting += [[index] for index in group]
                        continue
                    reason = " ".join(str(cause).split())[:200]
                    results = [AudioError(f"{jobs[group[0]].source}: {reason}")]
                for index, result in zip(group, results, strict=True):
                    if isinstance(result, Transcript):
                        result = replace(result, source=str(jobs[index].source))  # the worker had the absolute path
                        if progress:
                            progress(Progress(index, result.duration, result.duration))
                    yield deliver_result(jobs[index], result, render_options)


@contextmanager
def _connect_to_cluster(address: str, backend: str) -> Iterator[Any]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    local_settings = {}
    if address == "local":
        # Any client of a cluster can run code on it, so a local one binds to loopback and requires a random token.
        os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
        gpu_count = len(list_backends().get("cuda", ())) if backend in _GPU_BACKENDS else 0
        local_settings = {
            "num_cpus": get_cpu_count(),
            "num_gpus": gpu_count,
            "include_dashboard": False,
            "object_store_memory": 256 << 20,
        }
    import ray  # which reads those settings now

    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local_settings)  # type: ignore[arg-type]
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise OptionError(f"{address}: cannot use a Ray cluster there ({' '.join(str(error).split())})") from error
    signal.signal(signal.SIGTERM, sigterm_handler)  # Ray's handler would print a stack trace
    try:
        yield ray
    finally:
        ray.shutdown()


def _to_worker_path(name: str | os.PathLike[str]) -> str:
    """`name` as an absolute path, since workers have another working directory. A download's id is unchanged."""
    path = Path(name).expanduser()
    return os.fspath(path.absolute() if path.exists() else name)


def _to_worker_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """`options` with absolute paths in those that name files."""
    converted = dict(options)
    if model := options.get("diarization_model"):
        converted["diarization_model"] = _to_worker_path(model)
    if isinstance(voices := options.get("speaker_voices"), Mapping):
        converted["speaker_voices"] = {name: _to_worker_path(path) for name, path in voices.items()}
    return converted


def _group_jobs(jobs: Sequence[FileJob], worker_count: int) -> list[list[int]]:
    """Group the indices of `jobs`. The largest files are last and so popped first, which shortens the tail."""
    sizes = [job.source.stat().st_size if job.source.is_file() else 0 for job in jobs]
    max_group_size = min(_MAX_GROUP_FILES, len(jobs) // (2 * max(worker_count, 1)))
    groups: list[list[int]] = []
    for index in sorted(range(len(jobs)), key=sizes.__getitem__):
        if not groups or len(groups[-1]) >= max_group_size or sizes[index] * (len(groups[-1]) + 1) > _MAX_GROUP_BYTES:
            groups.append([])
        groups[-1].append(index)
    return groups


@cache
def _load_model(request: ModelLoadRequest, options: tuple[tuple[str, object], ...]) -> Model:
    return Registry.default().load(request, "asr", dict(options))


def _transcribe_on_worker(
    request: ModelLoadRequest, sources: list[Path], options: dict[str, object]
) -> list[Transcript | AudioError | ModelError]:
    """Runs on a worker, which Ray keeps for further tasks. The driver logs the transcripts' problems."""
    model = _load_model(request, tuple(item for item in options.items() if isinstance(item[1], Hashable)))
    return list(iter_file_results(model, sources, options, log_problems=False))
