"""The audio tracks of a file, and the order in which they are tried."""

from collections.abc import Sequence
from dataclasses import dataclass

from audiopy.languages import find_language


@dataclass(frozen=True)
class AudioTrack:
    index: int = 0  # among the file's audio tracks
    language: str | None = None
    is_default: bool = False
    is_commentary: bool = False  # or an audio description
    is_decodable: bool = True

    def __str__(self) -> str:
        has_language = self.language and self.language != "und" and self.language.isprintable()
        return f"{self.index} ({self.language})" if has_language else str(self.index)


def rank_tracks(tracks: Sequence[AudioTrack], language: str | None) -> list[AudioTrack]:
    """`tracks` from the most suitable: those tagged with `language`, then the default one, then in the file's order."""

    def get_sort_key(track: AudioTrack) -> tuple[bool, ...]:
        is_match = len(tracks) > 1 and language and track.language and find_language(language, [track.language])
        return not track.is_decodable, not is_match, track.is_commentary, not track.is_default

    return sorted(tracks, key=get_sort_key)
