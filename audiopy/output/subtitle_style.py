"""The options of subtitles."""

from dataclasses import dataclass
from numbers import Integral, Real

from audiopy.errors import OptionError


@dataclass(frozen=True)
class SubtitleStyle:
    """Lengths are in columns, of which a full-width character has two."""

    max_line_length: int = 42
    max_line_count: int = 2
    max_reading_speed: float = 20.0  # columns a second

    def __post_init__(self) -> None:
        for name, number_type, minimum, maximum in (
            ("max_line_length", Integral, 10, 200),
            ("max_line_count", Integral, 1, 4),
            ("max_reading_speed", Real, 1, 100),
        ):
            value = getattr(self, name)
            if not (isinstance(value, number_type) and minimum <= float(value) <= maximum):
                noun = "an integer" if number_type is Integral else "a number"
                raise OptionError(f"the option {name} must be {noun} from {minimum} to {maximum}, not {value!r}", name)
