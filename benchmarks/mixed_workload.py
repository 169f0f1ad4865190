"""Clips with request options that differ between clients, but barely change the generated text."""

from collections.abc import Collection
from itertools import cycle, islice

from speech_sets import Clip, list_clips

# A prompt in another language than the speech can make Whisper translate or repeat itself.
_PROMPT_TEMPLATES = {
    "de": "Aufnahme Nummer {}.",
    "en": "Recording number {}.",
    "es": "Grabación número {}.",
    "fr": "Enregistrement numéro {}.",
    "ja": "録音{}番です。",
    "pt": "Gravação número {}.",
    "zh": "第{}段录音。",
}


def select_clips(client_count: int) -> list[Clip]:
    """One clip for each client: all those in other languages, and then English ones."""
    return list(islice(cycle(sorted(list_clips(), key=lambda clip: clip.language == "en")), client_count))


def build_fields(clip: Clip, client_index: int, option_names: Collection[str]) -> dict[str, str]:
    """The true language of `clip`, a unique prompt, and a hotword that occurs in it, if they are in `option_names`."""
    prompt = _PROMPT_TEMPLATES.get(clip.language, "{}.").format(client_index + 1)
    words = clip.text.lower().split()
    hotword = "".join(words)[:2] if clip.language in ("ja", "zh") else max(words, key=len)
    fields = {"language": clip.language, "initial_prompt": prompt, "context": prompt, "hotwords": hotword}
    return {name: value for name, value in fields.items() if name in option_names}
