"""Downloads models from Hugging Face, and preset voices from their URLs, with huggingface_hub's HTTP client."""

import hashlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from audiopy.errors import ModelError
from audiopy.formats.atomic import atomic_write
from audiopy.formats.shards import INDEX_SUFFIX, list_shards
from audiopy.formats.tensor_cache import get_cache_directory
from audiopy.registry.spec import HubFiles, PackageSpec, Presets

logger = logging.getLogger(__name__)

# huggingface_hub's functions are imported lazily: they import its HTTP client, which would add 0.15 s to startup.

MODEL_HINT = "give their directory as the model"
_MAX_PRESET_BYTES = 64 << 20
_TIMEOUT_SECONDS = 60
_MAX_TIMEOUT_SECONDS = 24 * 3600


def download_package(package: PackageSpec, hint: str = MODEL_HINT) -> Path:
    """Like `download_snapshot`, but log the size first if there is anything to download."""
    if package.megabytes and not find_cached_snapshot(package):
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        with suppress(Exception):  # the download then fails too, and its error is the only message
            get_hf_file_metadata(hf_hub_url(package.repository, package.files[0], revision=package.revision))
            size = format_size(package.megabytes * 10**6)
            logger.info("downloading %s (%s) from %s", package.id, size, package.repository)
    return download_snapshot(package, hint)


def format_size(byte_count: int) -> str:
    return f"{byte_count / 1e9:.1f} GB" if byte_count >= 999.5e6 else f"{byte_count / 1e6:.0f} MB"


def download_snapshot(source: HubFiles, hint: str) -> Path:
    """Download the files of `source` unless they are in the Hugging Face cache, and return their directory.

    Those that `source` has a hash for are verified. `hint` ends the error message, and says what to do with files
    that were obtained another way.
    """
    directory = find_cached_snapshot(source) or _download_files(source, hint)
    for name, expected_hash in zip(source.files, source.sha256, strict=False):
        with (directory / name).open("rb") as file:
            actual_hash = hashlib.file_digest(file, "sha256").hexdigest()
        if actual_hash != expected_hash:
            cause = f"its SHA-256 is {actual_hash}, not {expected_hash}"
            raise ModelError(f"{directory / name}: {cause}. Delete it with `audiopy models remove`, and try again")
    return directory


def _download_files(source: HubFiles, hint: str) -> Path:
    from huggingface_hub import constants, hf_hub_download

    # These come from the environment, and sockets raise OverflowError for a timeout of more than 24 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    names, paths = list(source.files), []
    for name in names:  # the shards of an index file are appended during iteration
        file_list = ", ".join(f"{name} (and its shards)" if name.endswith(INDEX_SUFFIX) else name for name in names)
        alternative = f"download {file_list} at revision {source.revision} another way, and {hint}"
        with _translate_errors(source.repository, alternative, is_hub=True):
            paths.append(Path(hf_hub_download(source.repository, name, revision=source.revision)))
        names += [shard for shard in list_shards(paths[-1]) if shard not in names]
    return paths[0].parents[source.files[0].count("/")]


def find_cached_snapshot(source: HubFiles) -> Path | None:
    """Return the directory of `source` if all its files are in the Hugging Face cache. No network access is made."""
    directory = get_snapshot_directory(source.repository, source.revision)
    try:
        for path in list_snapshot_files(source):
            path.stat()
    except OSError:
        return None
    return directory


def find_installed_package(package: PackageSpec) -> Path | None:
    """Return the directory of `package` if all its files, including its companions, are in the Hugging Face cache."""
    return find_cached_snapshot(package) if all(map(find_cached_snapshot, package.companions)) else None


def list_snapshot_files(source: HubFiles) -> list[Path]:
    """Return the cache paths of the files of `source`, present or not, and of the shards that a cached index lists."""
    directory = get_snapshot_directory(source.repository, source.revision)
    paths = [directory / name for name in source.files]
    return paths + [directory / shard for path in paths if path.is_file() for shard in list_shards(path)]


def get_snapshot_directory(repository: str, revision: str) -> Path:
    """Return the directory of `repository` at `revision`, a commit or branch, in the hub's documented cache layout."""
    from huggingface_hub.constants import HF_HUB_CACHE

    root = Path(HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))
    branch = root / "refs" / revision
    return root / "snapshots" / (branch.read_text(encoding="ascii") if branch.is_file() else revision)


def list_repository_files(repository: str) -> list[str]:
    """Request the names of the files in `repository` from the hub."""
    from huggingface_hub import list_repo_files

    alternative = "download the model another way and give its directory. If you meant a directory, check its path"
    with _translate_errors(repository, alternative, is_hub=True):
        return list(list_repo_files(repository))


def download_preset(presets: Presets, name: str) -> Path:
    """Return the path of the voice `name` in `presets`, which is downloaded once, cached and verified by its hash."""
    url, expected_hash = presets.url.replace("{name}", name), presets.git_hashes[name]
    path = get_cache_directory() / "voices" / PurePosixPath(url).name
    if path.is_file() and _compute_git_hash(path.read_bytes()) == expected_hash:
        return path
    from huggingface_hub import get_session

    data = bytearray()
    with (
        _translate_errors(url, "download it another way, and give the file as the voice", is_hub=False),
        get_session().stream("GET", url, timeout=_TIMEOUT_SECONDS) as response,
    ):
        for chunk in response.raise_for_status().iter_bytes():
            data += chunk
            if len(data) > _MAX_PRESET_BYTES:
                break
    if (actual_hash := _compute_git_hash(data)) != expected_hash:
        raise ModelError(
            f"{url}: the download is not the expected file: its hash is {actual_hash}, not {expected_hash}"
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(data)
    return path


def _compute_git_hash(data: bytes | bytearray) -> str:
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


@contextmanager
def _translate_errors(source: str, alternative: str, *, is_hub: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's errors and those of its HTTP client have no common base
        cause, hint = _diagnose_failure(error, is_hub)
        raise ModelError(f"{source}: the download failed ({cause}). {hint}, or {alternative}") from error


def _diagnose_failure(error: BaseException, is_hub: bool) -> tuple[str, str]:
    """Return the cause of the download failure `error`, and a hint for the user."""
    from httpx2 import TransportError
    from huggingface_hub.errors import LocalEntryNotFoundError, OfflineModeIsEnabled, RepositoryNotFoundError

    if isinstance(error, LocalEntryNotFoundError):  # its message blames the connection regardless of the cause
        error = error.__cause__ or error
    if isinstance(error, OfflineModeIsEnabled):
        return "offline mode is on", "Unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE"
    if (response := getattr(error, "response", None)) is None:
        first_line = next(iter(str(error).strip().splitlines()), type(error).__name__)
        return first_line, "Check your connection and proxy" if isinstance(error, TransportError) else "Try again"
    detail = " ".join((getattr(error, "server_message", None) or "").split())[:200]
    status = f"HTTP {response.status_code} {response.reason_phrase}{detail and ': ' + detail}"
    # The hub returns 401 or 404 both for a private repository and for a nonexistent one.
    if is_hub and (response.status_code in (401, 403) or isinstance(error, RepositoryNotFoundError)):
        return status, "Check the name and, if the repository is private or gated, set HF_TOKEN to a token with access"
    return status, "Check the name and the revision" if response.status_code == 404 else "Try again later"
