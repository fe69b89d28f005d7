"""The dates in a text, however its language writes them, and those that it gives relative to today."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import regex
from babel.dates import get_day_names, get_month_names

from jevharness.text.words import UNSPACED

LOCALES = "en ar cs da de el es fi fr he hi hu id it ja ko nb nl pl pt ro ru sv th tr uk zh".split()
MAX_DATES = 50
BUDDHIST_ERA = 543
MAX_PROMPT = 50_000


def _month_numbers() -> dict[str, int]:
    """Other languages' abbreviations are left out, since many are words, such as "set" and "out"."""
    numbers = {name.casefold(): month for month, name in get_month_names("abbreviated", locale="en").items()}
    numbers["sept"] = 9
    for locale in LOCALES:
        for names in (get_month_names("wide", "format", locale), get_month_names("wide", "stand-alone", locale)):
            numbers = {name.casefold(): month for month, name in names.items()} | numbers
    return {name: month for name, month in numbers.items() if not name[0].isdigit()}


_MONTHS = _month_numbers()
_WEEKDAYS = {name.casefold(): day for locale in LOCALES for day, name in get_day_names("wide", locale=locale).items()}
_EDGE = rf"[[\p{{L}}\p{{N}}]--[{UNSPACED}]]"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|º)?"
_YEAR = r"(?:,? ?(?:de |พ\.ศ\. ?)?(?P<year>\d{4})(?!\d))?"
_NAMED = regex.compile(
    rf"""(?V1i)(?<!{_EDGE})(?:(?P<month>\L<months>)\.? {_DAY}|{_DAY}\.? ?(?:of |de )?(?P<month>\L<months>))"""
    rf"(?!{_EDGE}){_YEAR}",
    months=_MONTHS,
)
_WEEKDAY = regex.compile(rf"(?V1i)(?<!{_EDGE})\L<days>(?!{_EDGE})", days=_WEEKDAYS)
_NUMBERED = regex.compile(
    r"""(?x)(?<![\d./-])(?:
        (?:(?P<year>\d{4})\ ?[年년]\ ?)?(?P<month>\d\d?)\ ?[月월]\ ?(?P<day>\d\d?)\ ?[日일号]
      | (?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)(?!\d)
      | (?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})(?!\d)
      | (?P<first>\d\d?)[/.](?P<second>\d\d?)[/.](?P<year>\d{4})(?!\d))"""
)
_COUNT = re.compile(r"(?<![\w:./-])\d\d?(?![\w:/-]|\.\d)")
_HAS_DIGIT = re.compile(r"\d").search


class Day(NamedTuple):
    date: date
    start: int
    end: int
    kind: str = ""
    """How it was worked out from today."""


def dates_in(text: str, year: str = "") -> Iterator[Day]:
    """01/02/2027 is ambiguous and is left out."""
    if not _HAS_DIGIT(text):
        return
    for found in islice(_NAMED.finditer(text), MAX_DATES):
        month = _MONTHS.get(found["month"].casefold(), 0)
        yield from _day(found["year"] or year, month, int(found["day"]), found.span())
    for found in islice(_NUMBERED.finditer(text), MAX_DATES):
        if found["day"]:
            yield from _day(found["year"] or year, int(found["month"]), int(found["day"]), found.span())
            continue
        month, day = sorted((int(found["first"]), int(found["second"])))
        if day > 12:
            yield from _day(found["year"], month, day, found.span())


def _day(year: str, month: int, day: int, span: tuple[int, int]) -> Iterator[Day]:
    with suppress(ValueError):
        number = int(year)
        yield Day(date(number - BUDDHIST_ERA if 2500 <= number < 2700 else number, month, day), *span)


@lru_cache(maxsize=256)
def today_in(prompt: str) -> date | None:
    """A prompt's first whole date."""
    return next(filter(None, map(_first_date, prompt[:MAX_PROMPT].splitlines())), None)


@lru_cache(maxsize=8192)
def _first_date(line: str) -> date | None:
    days = [day for day in dates_in(line) if 1990 < day.date.year < 2200]
    return min(days, key=lambda day: day.start).date if days else None


def relative_dates(text: str, today: date) -> Iterator[Day]:
    """Each reading of a count or a weekday. The logs show which one an agent takes after which words."""
    for count in islice(_COUNT.finditer(text), 5):
        number = int(count[0])
        offsets = {"ahead": number, "through": number - 1, "ago": -number, "weeks ahead": 7 * number}
        yield from (Day(today + timedelta(days), *count.span(), kind) for kind, days in offsets.items())
    for found in islice(_WEEKDAY.finditer(text), 5):
        within_week = _WEEKDAYS.get(found[0].casefold(), 0) - today.weekday()
        coming = within_week % 7 or 7
        offsets = {"coming": coming, "next week": within_week + 7, "last": -(-within_week % 7 or 7)}
        yield from (Day(today + timedelta(days), *found.span(), kind) for kind, days in offsets.items())
