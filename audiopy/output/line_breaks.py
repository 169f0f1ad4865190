"""Scores how much a line or cue break after each word would disturb reading."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from audiopy.output.text_units import TextUnit, has_clause_mark

_CLAUSE_COST = 1.5
_SEGMENT_COST = 3.0
_PHRASE_COST = 4.0
_WORD_COST = 7.0
_MODIFIER_COST = 12.0
_FUNCTION_WORD_COST = 30.0
_FULL_PAUSE_SECONDS = 0.8  # a pause of this length takes the whole discount
_MAX_PAUSE_DISCOUNT = 5.0


class _FunctionWords(NamedTuple):
    """The words of one language that belong with the word after them."""

    articles: frozenset[str]
    connectives: frozenset[str]  # prepositions and conjunctions, which start a phrase
    modifiers: frozenset[str]  # possessives, subject pronouns and auxiliaries, which bind less strongly


def _parse_words(articles: str, connectives: str, modifiers: str) -> _FunctionWords:
    return _FunctionWords(*(frozenset(words.split()) for words in (articles, connectives, modifiers)))


_LANGUAGES = {
    "en": _parse_words(
        "a an the",
        "about above across after against along although among and around as at because before behind below beneath "
        "beside between beyond but by despite during except for from if in inside into like near nor of on onto or "
        "over since so than that though through throughout till to toward towards under unless until upon via when "
        "whenever where whereas whether which while who whom whose with within without",
        "my your his her its our their these those some any every each no very i we he she they i'm i'd i'll we're "
        "am is are was were be been has have had will would shall should can could may might must do does did not",
    ),
    "de": _parse_words(
        "der die das den dem des ein eine einen einem einer eines",
        "aber als am an ans auf aus bei beim bevor bis damit dass denn durch für gegen hinter im in ins mit nach "
        "nachdem neben ob obwohl oder ohne seit sondern sowie über um und unter vom von vor während wegen weil wenn "
        "wie zu zum zur zwischen",
        "mein meine dein deine seine ihre unser unsere kein keine diese dieser dieses sehr ich wir er",
    ),
    "es": _parse_words(
        "el la los las un una unos unas",
        "a al aunque como con contra cuando de del desde donde e en entre hacia hasta ni o para pero por porque que si "
        "sin sobre y",
        "mi mis tu tus su sus nuestro nuestra este esta muy no se me te le lo",
    ),
    "fr": _parse_words(
        "le la les un une des du",
        "à après au aux avant avec car chez comme contre dans de depuis dont en entre et lorsque mais ni ou où par "
        "parce pendant pour quand que qui sans selon si sous sur vers",
        "mon ma mes ton ta tes son sa ses notre nos votre vos leur leurs ce cet cette ces très je tu il ils ne",
    ),
    "it": _parse_words(
        "il lo la i gli le un uno una",
        "a ad al alla che come con da dal dalla dei del della delle di e ed fra in ma nel nella o per perché quando se "
        "su sul sulla tra",
        "mio mia tuo tua suo sua nostro nostra questo questa molto non si mi ti ci",
    ),
    "nl": _parse_words(
        "de het een",
        "aan als bij dat door en in maar met naar of om omdat onder op over te tegen tot tussen uit van voor want "
        "zonder",
        "mijn jouw onze hun deze geen heel ik wij we hij",
    ),
    "pt": _parse_words(
        "o a os as um uma uns umas",
        "à ao aos até com como da das de do dos e em embora entre mas na nas nem no nos ou para pela pelo por porque "
        "quando que se sem sobre",
        "meu minha meus seu sua seus nosso nossa este esta muito não eu",
    ),
    "th": _parse_words("การ ความ", "และ หรือ แต่ ที่ ซึ่ง ของ ใน กับ จาก เพื่อ เพราะ ถ้า โดย เมื่อ", "จะ ไม่ ผู้ นัก"),
    "zh": _parse_words(
        "",
        "和 与 與 或 但 但是 而 而且 因为 因為 所以 如果 在 从 從 对 對 把 被 于 於",
        "不 很 这 這 那 第",
    ),
}
# Japanese inflections and particles, Chinese particles, and Thai particles belong with the word before them.
_SUFFIX = re.compile(r"[ぁ-おが-ん]|(的|了|着|著|地|得|们|們|吗|嗎|呢|吧|ครับ|ค่ะ|คะ|นะ|นี้|นั้น|ๆ)\W*$")
_THAI_LETTER = re.compile(r"[\u0e01-\u0e4e]")


def compute_break_costs(units: Sequence[TextUnit]) -> list[float]:
    """The cost of a break after each of `units`, which are one speaker's. It is 0 at the end of a sentence."""
    keys = [unit.text.lower().lstrip("\"'“„«(¿¡ ").rstrip(",") for unit in units]
    costs = []
    for index, (unit, following, words) in enumerate(zip_longest(units, units[1:], _iter_function_words(units, keys))):
        if unit.ends_sentence or not following:
            costs.append(0.0)
            continue
        discount = _MAX_PAUSE_DISCOUNT * min(max(following.start - unit.end, 0) / _FULL_PAUSE_SECONDS, 1)
        cost = _classify_break(unit, following, keys[index], keys[index + 1], words)
        costs.append(max(cost - discount, _CLAUSE_COST / 2))
    return costs


def _classify_break(unit: TextUnit, following: TextUnit, key: str, next_key: str, words: _FunctionWords) -> float:
    if key in words.articles or key in words.connectives:
        return _MODIFIER_COST if unit.text.endswith(",") else _FUNCTION_WORD_COST
    if has_clause_mark(unit.text):
        is_abbreviation = unit.text.endswith(".") and not (following.text[0].islower() or unit.text.endswith(".."))
        return _FUNCTION_WORD_COST if is_abbreviation else _CLAUSE_COST
    if following.has_leading_space and _THAI_LETTER.match(unit.text[-1]) and _THAI_LETTER.match(following.text):
        return _CLAUSE_COST  # Thai has spaces in place of punctuation
    if key in words.modifiers or unit.text[-1].isdigit() or _SUFFIX.match(following.text):
        return _MODIFIER_COST
    if unit.text.istitle() and following.text.istitle():  # probably one name
        return _MODIFIER_COST
    if unit.ends_segment:
        return _SEGMENT_COST
    is_after_particle = unit.text[-1] in "はがをにでとも"
    return _PHRASE_COST if is_after_particle or (next_key in words.connectives and next_key != "of") else _WORD_COST


def _iter_function_words(units: Sequence[TextUnit], keys: Sequence[str]) -> Iterator[_FunctionWords]:
    """Yield the function words for each of `units`: those of the language with the most matches in its segment.

    A transcript's `language` is not used, since it may be missing, and is not that of a translated text.
    """

    def count_matches(texts: Sequence[str]) -> Counter[str]:
        return Counter(language for text in texts for language in languages_by_word.get(text, ()))

    languages_by_word: dict[str, list[str]] = {}
    for language, words in _LANGUAGES.items():
        for word in frozenset().union(*words):
            languages_by_word.setdefault(word, []).append(language)
    total_counts, start = count_matches(keys), 0
    for stop in (index for index, unit in enumerate(units, 1) if unit.ends_segment):
        counts = count_matches(keys[start:stop])
        _, _, language = max((counts[language], total_counts[language], language) for language in _LANGUAGES)
        yield from [_LANGUAGES[language]] * (stop - start)
        start = stop
