"""Month and weekday names from Babel, which is imported only for text that can contain one."""

import functools

_MONTH_LOCALES = ("en", "de", "de_AT", "fr", "es", "it", "nl", "pt")
_MIN_PREFIX_LENGTH = 3
# ASCII spellings and abbreviations that occur in exported files, but not in Babel's locale data.
_EXTRA_MONTH_NAMES = {"fevrier": 2, "maerz": 3, "mrz": 3, "aout": 8, "decembre": 12}

# Text without two consecutive lowercase letters contains no weekday name.
WEEKDAY_PRECONDITION = "[a-z]{2}"


@functools.lru_cache(maxsize=1024)
def parse_month_name(word: str) -> int:
    """Return 1 to 12 for a month name or an unambiguous prefix of one, and otherwise -1."""
    word = word.lower().rstrip(".")
    if len(word) < _MIN_PREFIX_LENGTH or not word.isalpha():
        return -1
    months = {month for name, month in _load_month_names().items() if name.startswith(word)}
    return months.pop() if len(months) == 1 else -1


@functools.cache
def _load_month_names() -> dict[str, int]:
    from babel.dates import get_month_names

    return _EXTRA_MONTH_NAMES | {
        name.lower().rstrip("."): month
        for locale in _MONTH_LOCALES
        for width in ("wide", "abbreviated")
        for month, name in get_month_names(width, locale=locale).items()
    }


@functools.cache
def get_weekday_pattern() -> str:
    """Return a regular expression for lowercase English and German weekday names.

    Other languages are excluded, because their abbreviations collide with months: `mar` is Tuesday
    in French, Spanish and Italian.
    """
    from babel.dates import get_day_names

    # An English abbreviation can have any length, as in Thu, Thur and Thurs.
    english_prefixes = [
        name[:length]
        for name in get_day_names("wide", locale="en").values()
        for length in range(_MIN_PREFIX_LENGTH, len(name.removesuffix("day")) + 1)
    ]
    german_names = [
        name
        for width in ("wide", "abbreviated")
        for name in get_day_names(width, "stand-alone", locale="de").values()
    ]
    english_pattern = "|".join(english_prefixes).lower()
    german_pattern = "|".join(german_names).lower()
    return rf"\b(?:(?:{english_pattern})(?:day)?|{german_pattern})\b"
