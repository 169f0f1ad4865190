"""Finds the input recordings, and assigns output paths to each."""

import logging
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, count
from pathlib import Path

from audiopy.batch.file_job import PARTIAL_SUFFIX, Destination, FileJob, build_file_name
from audiopy.batch.source_records import create_source_record
from audiopy.errors import AudioError
from audiopy.formats.atomic import is_stream
from audiopy.output.writers import FORMATS

logger = logging.getLogger(__name__)

_MEDIA_SUFFIX = re.compile(
    r"\.(3gp|aac|ac3|aif[cf]?|amr|au|avi|caf|flac|flv|m4[abv]|mk[av]|mov|mp[234g]|mpeg|og[agv]|opus|wav|webm|wm[av])",
    re.IGNORECASE,
)


def plan_file_jobs(
    inputs: Sequence[Path],
    destinations: Sequence[Destination] = (),
    output_directory: Path | None = None,
    formats: Sequence[str] = ("txt",),
) -> list[FileJob]:
    """Return a job for each file in `inputs`, and for each recording under a directory in `inputs`.

    A job has the `destinations`, which need a single recording, or else a file in `output_directory` for each of
    `formats`. No destination collides with an input or with another destination, and none in `output_directory` holds
    the transcript of another recording.
    """
    paths = list(chain.from_iterable(_find_recordings(path) if path.is_dir() else [path] for path in inputs))
    sources = list({_make_absolute(path): path for path in paths}.values())
    if not sources:
        raise AudioError(f"{', '.join(map(str, inputs))}: no audio or video files were found")
    if destinations and len(sources) > 1:
        message = f"one file cannot hold {len(sources)} transcripts; specify an output directory or a .jsonl file"
        raise AudioError(f"{destinations[0].path}: {message}")
    check_destinations(destinations, sources)
    if not output_directory:
        return [FileJob(source, tuple(destinations), create_source_record(source)) for source in sources]
    _check_writable(
        next(
            directory
            for directory in (output_directory, *_make_absolute(output_directory).parents)
            if directory.exists()
        )
    )

    # Mirror the directory tree below the inputs' common ancestor in output_directory.
    root = os.path.commonpath(
        [_make_absolute(path if path.is_dir() and path not in sources else path.parent) for path in inputs]
    )
    reserved_keys = {_get_path_key(source) for source in sources}
    count_stems = cache(_count_media_stems)
    jobs = []
    for source in sources:
        directory = output_directory / _make_absolute(source).parent.relative_to(root)
        conflict_count = count_stems(source.parent)[_fold_case(source.stem)] - has_media_suffix(source)
        names = chain(
            [] if conflict_count > 0 else [source.stem],
            [source.name],
            (f"{source.name}.{number}" for number in count(2)),
        )
        record = create_source_record(source)
        candidates = (FileJob(source, list_destinations(directory, name, formats), record) for name in names)
        unreserved = (job for job in candidates if reserved_keys.isdisjoint(_list_output_keys(job.destinations)))
        jobs.append(next(job for job in unreserved if not job.has_foreign_destination))
        reserved_keys.update(_list_output_keys(jobs[-1].destinations))
    return jobs


def list_destinations(directory: Path, stem: str, formats: Sequence[str]) -> tuple[Destination, ...]:
    """A destination in `directory` for each of `formats`, named `stem` with the format as its extension."""
    return tuple(Destination(directory / build_file_name(stem, f".{format}"), format) for format in formats)


def check_destinations(destinations: Sequence[Destination], sources: Sequence[Path]) -> None:
    """Raise `AudioError` unless `destinations` can be written without replacing a recording or one another."""
    source_keys, output_keys = {_get_path_key(source) for source in sources if destinations}, set[str]()
    for destination in destinations:
        path = destination.path
        if path.is_dir() or not path.parent.is_dir():
            raise AudioError(f"{path}: " + ("it is a directory" if path.is_dir() else "its directory does not exist"))
        keys = _list_output_keys([destination])
        if not source_keys.isdisjoint(keys) or has_media_suffix(path):
            raise AudioError(f"{path}: the output path names a recording, which a transcript must not replace")
        if not is_stream(path):
            _check_writable(path.resolve().parent)
            if not output_keys.isdisjoint(keys):
                raise AudioError(f"{path}: two outputs have this path")
            output_keys.update(keys)


def _check_writable(directory: Path) -> None:
    """Raise `AudioError` unless `directory` is writable, so that a long job fails before it starts."""
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise AudioError(f"{directory}: not a directory, or not writable")


def _find_recordings(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory` that contain audio.

    Corrupt files with a media suffix and unreadable subdirectories are yielded too, so that each fails as one job.
    """
    from audiopy.audio.decoding import probe_duration

    walk_errors: list[OSError] = []
    for parent, directories, names in os.walk(directory, onerror=walk_errors.append):
        directories[:] = sorted(name for name in directories if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if path.exists() and not path.is_file():  # opening a FIFO would block
                logger.warning("%s: skipped, because it is not a regular file", path)
            elif has_media_suffix(path) or probe_duration(path) is not None:
                yield path
            elif path.suffix[1:] not in (*FORMATS, PARTIAL_SUFFIX[1:]):
                logger.warning("%s: skipped, because it contains no audio", path)
    yield from (Path(error.filename) for error in walk_errors)


def _count_media_stems(directory: Path) -> Counter[str]:
    """Count the stems of all media files in `directory`, inputs or not, so that separate runs pick distinct outputs."""
    return Counter(_fold_case(path.stem) for path in directory.glob("*") if has_media_suffix(path))


def has_media_suffix(path: Path) -> bool:
    return _MEDIA_SUFFIX.fullmatch(path.suffix) is not None


def _list_output_keys(destinations: Sequence[Destination]) -> list[str]:
    return [_get_path_key(path) for destination in destinations for path in destination.paths]


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (resolve() would follow symlinks)


def _get_path_key(path: Path) -> str:
    return _fold_case(os.path.realpath(path))


def _fold_case(name: str) -> str:
    """Normalize `name` for comparison, as case-insensitive file systems do."""
    return unicodedata.normalize("NFC", name).casefold()
