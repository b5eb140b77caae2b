"""Times as CF keeps them: numbers, with units such as "days since 1850-01-01" and a calendar."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from tensorcli.core.arrays import Array
from tensorcli.core.errors import Error, without_warnings

# Each field of a date, and a number that it stays below. Together they make one integer that sorts as dates do.
FIELDS = {"year": 1 << 24, "month": 13, "day": 32, "hour": 24, "minute": 60, "second": 60, "millisecond": 1000}
UNITS = r"(?i)\s*(days?|d|hours?|hrs?|h|minutes?|mins?|(milli|micro)?seconds?|secs?|s)\s+since\s+-?\d"
DATE = r"(-?\d{1,7})(?:-(\d\d?)(?:-(\d\d?)(?:[T ](\d\d?)(?::(\d\d)(?::(\d\d))?)?)?)?)?Z?"
NOT_A_TIME = -(2**63)  # as NumPy and xarray store it


def is_time(attributes: Mapping[str, Any]) -> bool:
    return bool(re.match(UNITS, str(attributes.get("units"))))


def encoding_of(attributes: Mapping[str, Any]) -> tuple[str, str]:
    return str(attributes["units"]), str(attributes.get("calendar", "standard")).lower()


def dates_of(numbers: Array, attributes: Mapping[str, Any]) -> list[Any]:
    """None for a missing one."""
    import cftime

    (units, calendar), known = encoding_of(attributes), np.ma.compressed(numbers)
    try:
        with without_warnings():
            dates: Iterator[Any] = iter(np.ravel(cftime.num2date(known, units, calendar)) if known.size else [])
    except (ValueError, OverflowError) as error:
        raise Error(f"times in {units!r} of the {calendar} calendar cannot be read: {error}") from None
    return [None if is_gap else next(dates) for is_gap in np.ma.getmaskarray(numbers).flat]


def numbers_of(dates: list[Any], attributes: Mapping[str, Any]) -> Array:
    """The same dates, as they are written, in other units."""
    import cftime

    units, calendar = encoding_of(attributes)
    try:
        with without_warnings():
            own = [_date([*_fields(it)[:-1], it.microsecond], calendar) for it in dates if it]
            numbers = iter(np.ravel(cftime.date2num(own, units, calendar)) if own else [])
            return np.ma.masked_invalid(np.array([next(numbers) if it else np.nan for it in dates], np.float64))
    except ValueError as error:
        raise Error(f"the times do not all fit the {calendar} calendar: {error}") from None


def _date(fields: list[Any], calendar: str) -> Any:
    import cftime

    return partial(cftime.datetime, calendar=calendar)(*fields)


def _fields(date: Any) -> list[int]:
    return [*(getattr(date, name) for name in [*FIELDS][:-1]), round(date.microsecond / 1000)]


def _key(fields: list[int]) -> int:
    key = 0
    for field, limit in zip(fields, FIELDS.values(), strict=True):
        key = key * limit + field
    return key


def keys_of(dates: list[Any]) -> Array:
    return np.array([_key(_fields(date)) if date else NOT_A_TIME for date in dates], np.int64)


def period(text: str) -> tuple[int, int]:
    """The first and the last key of what a text such as "2001-07" covers."""
    found = re.fullmatch(DATE, text.strip())
    given, limits = [int(part) for part in found.groups() if part] if found else [], [*FIELDS.values()]
    if not given or 0 in given[1:3] or any(field >= limit for field, limit in zip(given, limits, strict=False)):
        raise Error(f"{text!r} is not a time such as '2001', '2001-07', '2001-07-15' or '2001-07-15 12:00'")
    rest = limits[len(given) :]
    return _key([*given, *[0] * len(rest)]), _key([*given, *(limit - 1 for limit in rest)])


def texts_of(dates: list[Any]) -> list[str]:
    has_hours = any(any(_fields(date)[3:]) for date in dates if date)
    return [date.isoformat(" ").rsplit(" ", not has_hours)[0] if date else "" for date in dates]


def number_of(text: str, attributes: Mapping[str, Any]) -> float:
    """Of the moment at which a period starts."""
    period(text)
    given = [*map(int, re.findall(r"^-?\d+|\d+", text.strip()))]
    try:
        start = _date([*given, *[1] * (3 - len(given))], encoding_of(attributes)[1])
    except ValueError:
        raise Error(f"the {encoding_of(attributes)[1]} calendar has no {text}") from None
    return float(numbers_of([start], attributes)[0])
