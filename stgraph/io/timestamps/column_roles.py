"""Recognition of time columns by name, in English and several other languages."""

from stgraph.io.tables.cells import split_words

_WORDS_BY_ROLE = {
    "timestamp": "time timestamp datetime date step ds ts dt period epoch unix unixtime datum zeit "
    "uhrzeit zeitstempel fecha tijd 日期 时间 時間 日付 日時",
    "year": "year yr yyyy yy jahr année annee año ano anno jaar 年 年份 年度",
    "quarter": "quarter qtr quartal trimestre kwartaal 季度",
    "month": "month mon mo mm monat mois mes mês mese maand 月 月份",
    "week": "week wk weekofyear woche kw semaine semana",
    "day": "day dy dd da dayofmonth tag jour día dia giorno dag 日",
    "day_of_year": "dayofyear doy yday",
    "hour": "hour hr hh he hourofday hourending hourbeginning stunde heure hora ora uur 时 時 小时",
    "minute": "minute min mi mn minuto minuut",
    "second": "second sec ss sekunde",
}
_ROLE_BY_WORD = {word: role for role, words in _WORDS_BY_ROLE.items() for word in words.split()}
_QUALIFIERS = {"utc", "gmt", "local", "iso", "no", "nr", "num", "number", "start", "calendar"}
START_WORDS = {"start", "begin", "beginning", "from", "von", "beginn", "début", "debut", "inicio"}
END_WORDS = {"end", "ending", "to", "until", "bis", "ende", "fin"}


def infer_time_role(column_name: object) -> str | None:
    """Return the role that a name implies: `"timestamp"`, a component such as `"month"`, or `None`."""
    if any(character.isdigit() for character in str(column_name)):
        return None
    words = [word for word in split_words(column_name) if word not in _QUALIFIERS]
    return _ROLE_BY_WORD.get("".join(words))


def is_end_name(column_name: object) -> bool:
    """Return whether a name refers to the end of an interval, as `Hour Ending` and `HE` do."""
    words = set(split_words(column_name))
    return bool(words & {*END_WORDS, "he", "hourending"}) and not words & START_WORDS


def contains_time_word(column_name: object) -> bool:
    """Return whether any word of a name refers to time, as in `MESS_DATUM` or `YYYYMMDD`."""
    return any(word in _ROLE_BY_WORD or "yymm" in word for word in split_words(column_name))
