"""Matches languages however they are written: as ISO 639 codes, as BCP 47 tags or by name."""

from collections.abc import Collection
from functools import lru_cache

from audiopy.errors import OptionError


def parse_language(option: str, codes: Collection[str]) -> str | None:
    """The member of `codes` that the value of the option `language` names, or None for auto."""
    if option.strip().lower() == "auto":
        return None
    if not (code := find_language(option, codes)):
        raise OptionError(
            f"the language {option!r} is not auto, or the name or code of one of: {', '.join(sorted(codes))}",
            "language",
        )
    return code


def find_language(text: str, codes: Collection[str]) -> str | None:
    """The member of `codes` for the language that `text` names, such as "de" for "de-AT", "ger" or "German"."""
    if (primary_subtag := text.strip().lower().replace("_", "-").partition("-")[0]) in codes:
        return primary_subtag
    canonical = _get_canonical_code(text.strip())
    return next((code for code in codes if canonical and _get_canonical_code(code) == canonical), None)


@lru_cache(maxsize=512)
def _get_canonical_code(text: str) -> str | None:
    import langcodes  # takes 50 ms, and most callers pass a model's own code

    try:
        language = langcodes.Language.get(text) if langcodes.tag_is_valid(text) else langcodes.find(text)
    except LookupError, ValueError:
        return None
    code = language.prefer_macrolanguage().language
    return "no" if code == "nb" else code  # models label Bokmål with the macrolanguage's code
