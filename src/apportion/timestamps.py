"""A CSV column of times: numbers of seconds, epoch times in any unit, or dates."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
import numpy.typing as npt

from apportion.tabular import Sheet

_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-/.])(\d{1,2})\2(\d{1,4})(?:[ T,]++(.*))?")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_MONTH = rf"({'|'.join(_MONTHS)})[A-Z]*\.?"
_NAMED_DATE = re.compile(
    rf"(?:[A-Z]+,? )?(?:(\d\d?)[-/ ]{_MONTH}|{_MONTH} +(\d\d?)),?[-/ ](\d{{4}})(?:[ :,@]++(.*))?"
)
_CLOCK = re.compile(r"(\d{1,2})(:[\d:.,]+) ?([AP]M)? ?(?:UTC|GMT)?(.*)")
# An epoch time in seconds stays below this until the year 5138.
_LARGEST_S = 1e11
# A spreadsheet counts days from 1900. These are the years 2010 to 2050.
_SPREADSHEET_DAYS = 40_179, 54_789


def read_times_s(sheet: Sheet, column: str) -> npt.NDArray[np.float64]:
    cells = sheet.columns[column]
    if _NUMBER.fullmatch(cells[0]) and not _NUMERIC_DATE.fullmatch(cells[0]):
        times = np.array(sheet.numbers(column))
        has_unit = sheet.spellings[column].endswith(("_s", "_ms"))
        if not has_unit and np.array_equal(times, times.clip(*_SPREADSHEET_DAYS)):
            raise sheet.error(
                0,
                f"{cells[0]!r} could be a spreadsheet's date or seconds; save it as "
                f"2026-03-31T14:05:09, or name the column {column}_s",
            )
        times /= 1000 if sheet.spellings[column].endswith("_ms") else 1
        while np.median(times) > _LARGEST_S:
            times /= 1000
        return times
    is_day_first, moments = _is_day_first(sheet, cells), []
    for row, cell in enumerate(cells):
        try:
            moments.append(datetime.fromisoformat(_as_iso(cell.upper(), is_day_first)))
        except ValueError:
            raise sheet.error(
                row, f"{column} is {cell!r}; write it as 2026-03-31T14:05:09, or in epoch seconds"
            ) from None
        if (moments[-1].tzinfo is None) != (moments[0].tzinfo is None):
            raise sheet.error(row, "some times have a time zone and some do not")
    return np.array([each.replace(tzinfo=each.tzinfo or UTC).timestamp() for each in moments])


def _is_day_first(sheet: Sheet, cells: Sequence[str]) -> bool:
    """Of the dates that end with their year. On a single day, the order makes no difference."""
    matches = filter(None, map(_NUMERIC_DATE.fullmatch, cells))
    dates = {(int(m[1]), m[2], int(m[3]), m[4]) for m in matches if len(m[1]) < 4}
    if any(first > 12 or mark == "." for first, mark, _, _ in dates):
        return True
    if len(dates) > 1 and all(second <= 12 for _, _, second, _ in dates):
        raise sheet.error(0, f"{cells[0]!r} could be day or month first; write it as 2026-03-31")
    return False


def _as_iso(text: str, is_day_first: bool) -> str:
    if date := _NUMERIC_DATE.fullmatch(text):
        first, _, second, third, clock = date.groups()
        year, month, day = first, second, third
        if len(first) < 4:
            year, month, day = (third, second, first) if is_day_first else (third, first, second)
    elif date := _NAMED_DATE.fullmatch(text):
        year, day, clock = date[5], date[1] or date[4], date[6]
        month = _MONTHS.index(date[2] or date[3]) + 1
    else:
        return text
    if time := _CLOCK.fullmatch(clock or "0:00"):
        hour = int(time[1]) % 12 + 12 * (time[3] == "PM") if time[3] else int(time[1])
        zone = time[4] or ("Z" if text.endswith(("UTC", "GMT")) else "")
        clock = f"{hour:02}{time[2]}{zone}"
    return f"{year}-{month:0>2}-{day:0>2}T{clock}"
