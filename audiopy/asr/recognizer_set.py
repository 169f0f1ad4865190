"""Several recognizers that act as one model. Each is downloaded and loaded when a chunk first needs it."""

from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from threading import Event, Lock, Thread

from audiopy.asr.gaps import is_gap_search_enabled
from audiopy.languages import parse_language
from audiopy.tasks import AutoregressiveRecognizer, Capabilities, Options, Resources

_CANCEL_POLL_SECONDS = 0.1


@dataclass(eq=False)
class Member:
    """The model `name`, whose options have `defaults`. `download` fetches its files, and `load` then loads them."""

    name: str
    defaults: Options
    languages: Collection[str]
    is_installed: Callable[[], bool]
    download: Callable[[], object]
    load: Callable[[], AutoregressiveRecognizer]
    session: AutoregressiveRecognizer | None = None
    _download: Future[None] | None = None
    _lock: Lock = field(default_factory=Lock)

    def select_options(self, options: Options) -> Options:
        """Those of `options` that this model has."""
        return {name: options.get(name, default) for name, default in self.defaults.items()}

    def load_session(self, cancel: Event) -> AutoregressiveRecognizer | None:
        """The model's session, or None if `cancel` is set during its download, which then continues."""
        if not self.session and not self.is_installed():
            download = self._start_download()
            while not wait([download], _CANCEL_POLL_SECONDS).done:
                if cancel.is_set():
                    return None
            download.result()
        with self._lock:
            self.session = self.session or self.load()
            return self.session

    def _start_download(self) -> Future[None]:
        def run_download(future: Future[None]) -> None:
            try:
                self.download()
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(None)

        with self._lock:
            if not self._download or self._download.done():
                self._download = Future()
                # An executor's thread would delay the interpreter's exit until the download ends.
                Thread(target=run_download, args=[self._download], name="audiopy-download", daemon=True).start()
            return self._download


@dataclass(frozen=True)
class RecognizerSet:
    """`primary` transcribes its languages, and `fallback` all else. `detector` identifies languages.

    `fallback` has all the options of `primary`, and all three take `sample_rate` and `frame_samples`.
    """

    detector: Member
    primary: Member
    fallback: Member
    sample_rate: int
    frame_samples: int
    budget: Resources

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(tuple(self.fallback.languages), word_timestamps=True, hotwords=True, translation=True)

    def select_member(self, options: Options) -> Member | None:
        """The member that `options` call for, or None if that depends on the detected language."""
        primary, fallback = self.primary, self.fallback
        language = parse_language(options["language"], fallback.languages)
        if any(options[name] != default for name, default in fallback.defaults.items() if name not in primary.defaults):
            return fallback
        if not is_gap_search_enabled(options):  # the primary model would skip sentences unnoticed
            return fallback
        if language:
            return primary if language in primary.languages else fallback
        return None

    def preload_members(self, options: Options) -> None:
        """Download and load the members that most chunks with `options` need."""
        selected = self.select_member(options)
        for member in [selected] if selected else [self.detector, self.primary]:
            member.load_session(Event())
