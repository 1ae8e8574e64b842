"""Reading dates that are written as text."""

import contextlib
import datetime
import functools
import itertools
import re
from typing import Any

import numpy as np

from fastmeta._typing import Array

MAY_BE_A_DATE = re.compile(r"\d{4}|\d+[-/. ]?\w+[-/. ]\d\d|[A-Za-z]{3}[- ]?\d\d$")

_ISO_DATE = re.compile(r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?)?")
_WORDS = "%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%d/%b/%Y", "%b %d %Y", "%b-%d-%Y", "%Y-%b-%d"
_MONTHS = "%b %Y", "%b-%Y", "%Y %b", "%Y-%b"
_SHORT_MONTHS = "%b-%y", "%b %y"
_DAYS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%Y-%m-%d", "%Y_%m_%d", "%Y/%m", "%Y-%m", "%YM%m", "%m/%Y", "%m-%Y"),
    *("%d.%m.%Y", "%d.%m.%y", "%m/%d/%Y", "%d/%m/%Y", "%m/%d/%y", "%d/%m/%y", "%m-%d-%Y"),
    *("%d-%m-%Y", "%d-%b-%y", "%d %b %y", "%G-W%V-%u"),
    *(form.replace("%b", month) for form in (*_WORDS, *_MONTHS) for month in ("%b", "%B")),
)
_CLOCKS = " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"
_ZONED = tuple(f"%Y-%m-%d{gap}%H:%M{rest}%z" for gap in "T " for rest in ("", ":%S", ":%S.%f"))
_LONGEST_STEP = np.timedelta64(92, "D")  # A quarter.
_MAX_STYLES = 4


def _first_month(found: re.Match[str]) -> str:
    return f"{found['year']}-{3 * int(found['quarter']) - 2:02}"


# What `strptime` has no code for: weekdays, "1st", commas, "Sept.", quarters and whole weeks.
_REWRITES: list[tuple[str, Any]] = [
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* +", ""),
    (r"(?<=\d)(st|nd|rd|th)\b|,(?= )|(?<=[a-z]{3})\.|(?<=\bsep)t\b", ""),
    (r"^(?P<year>\d{4})[-/ ]?Q(?P<quarter>[1-4])$", _first_month),
    (r"^Q(?P<quarter>[1-4])[-/ ]?(?P<year>\d{4})$", _first_month),
    (r"^(\d{4})[- ]?W(\d\d?)$", r"\1-W\2-1"),
    (r" (UTC|GMT)$", ""),
]


def read_dates(text: Array) -> list[Array]:
    """List the ways to read text as NumPy's dates. Empty text is a missing date."""
    present = text[text != ""].tolist()
    if not present or not MAY_BE_A_DATE.search(present[0]):
        return []
    if all(map(_ISO_DATE.fullmatch, present)):
        with contextlib.suppress(ValueError):  # Such as "2019-20", which names a season.
            return [text.astype("datetime64[us]")]
    cells = text.ravel().tolist()
    return [
        np.array([dates.get(x) for x in cells], "datetime64[us]").reshape(text.shape)
        for dates in _readings(frozenset(present))
    ]


def in_utc(date: Any) -> Any:
    """Take the zone off a time."""
    is_zoned = getattr(date, "tzinfo", None)
    return date.astimezone(datetime.UTC).replace(tzinfo=None) if is_zoned else date


@functools.lru_cache(maxsize=8)  # A simulator gives the same dates again and again.
def _readings(texts: frozenset[str]) -> list[dict[str, Any]]:
    """Text of one style shares a format. A table that was pieced together has several styles."""
    styles: dict[str, list[str]] = {}
    for text in sorted(texts):
        style = re.sub(r"\d+", "0", re.sub(r"[A-Za-z]+", "a", _rewritten(text)))
        styles.setdefault(style, []).append(text)
        if len(styles) > _MAX_STYLES or not _formats_of(styles[style][0]):
            return []
    return [
        {text: date for part in parts for text, date in part.items()}
        for parts in itertools.product(*map(_readings_of_style, styles.values()))
    ]


def _readings_of_style(texts: list[str]) -> list[dict[str, Any]]:
    found = []
    for form in _formats_of(texts[0]):
        with contextlib.suppress(ValueError):
            dates = {x: in_utc(datetime.datetime.strptime(_rewritten(x), form)) for x in texts}
            steps = np.diff(np.array(sorted(dates.values()), "datetime64[us]"))
            # "Mar-25" and "Mar-26" are more likely two days than two years.
            if dates not in found and (form not in _SHORT_MONTHS or (steps <= _LONGEST_STEP).all()):
                found.append(dates)
    return found


def _rewritten(text: str) -> str:
    text = text.strip()
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    return text


@functools.lru_cache(maxsize=64)
def _formats_of(text: str) -> list[str]:
    text, found = _rewritten(text), []
    if text.isdigit():
        forms = ["%Y%m%d"] * (len(text) == 8)
    elif ":" in text:
        forms = [*(day + clock for clock in _CLOCKS for day in _DAYS), *_ZONED]
    else:
        forms = [*_DAYS, *_SHORT_MONTHS]
    for form in forms:
        with contextlib.suppress(ValueError):
            datetime.datetime.strptime(text, form)
            found.append(form)
    return found
