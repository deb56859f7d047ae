"""Reads numbers and dates as people, spreadsheets and models write them. What could mean two things is not read."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

# A closed list, because any other word may change the amount: "20 thousand", "3 dozen", "5 more".
_UNITS = {
    "$": "$ usd dollar dollars",
    "€": "€ eur euro euros",
    "£": "£ gbp",
    "¥": "¥",
    "₹": "₹ inr",
    "%": "% percent",
    "foot": "foot feet ft",
    "inch": "inch inches",
    "pound": "pound pounds lb lbs",
    "kg": "kg kgs kilogram kilograms",
    "km": "km kilometer kilometers kilometre kilometres",
    "cm": "cm centimeter centimeters centimetre centimetres",
    "metre": "meter meters metre metres",
    "litre": "liter liters litre litres",
    **{
        unit: f"{unit} {unit}s"
        for unit in ("second", "minute", "hour", "day", "week", "month", "year", "mile", "yard", "gram", "gallon")
    },
}
_UNIT_OF = {word: unit for unit, words in _UNITS.items() for word in words.split()}
_AMOUNT = re.compile(
    r"(?P<sign>-?)(?P<before>[$€£¥₹]?) ?(?P<late_sign>-?)"
    r"(?P<digits>[0-9.](?:[0-9.,' ]*[0-9])?(?:e[+-][0-9]{1,3})?) ?(?P<after>[a-z]+|[$€£¥₹%]|)"
)
_WITH_POINT = re.compile(r"(?:0|[1-9]\d*|[1-9]\d{0,2}([,' ])\d{3}(?:\1\d{3})*)(?:\.\d+)?|\.\d+|[1-9](?:\.\d+)?e[+-]\d+")
_WITH_COMMA = re.compile(r"(?:0|[1-9]\d*|[1-9]\d{0,2}([.' ])\d{3}(?:\1\d{3})*),\d+")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\u2019": "'", "\xa0": " ", "\u202f": " ", "\u2009": " "})
_TYPOGRAPHY |= {0xFF10 + digit: str(digit) for digit in range(10)}  # Full-width digits.
# Only with decimals or a currency, because (3) may be an option, (3,4) a pair and 3- a range.
_ACCOUNTING = re.compile(r"\((?P<enclosed>[^()]*(?:[.$€£]|,\d\d)[^()]*)\)|(?P<trailing>.*[.,$€£].*)-")
_LONGEST = 100

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {word: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for word in (name, name[:3])}
_MIDNIGHT = re.compile(r"[ t]0?0:00(:00)?$")


@dataclass(frozen=True)
class Amount:
    value: Decimal
    unit: str = ""
    has_decimal_comma: bool = False
    is_unclear: bool = False
    """Whether it is like 1,234 or 1.234, which are read the English way and mean something else in other countries."""


def amount(text: str) -> Amount | None:
    """Read text that is one number, with at most one known unit. A leading zero makes it a code, and not a number."""
    if len(text := text.strip()) > _LONGEST:
        return None
    if negative := _ACCOUNTING.fullmatch(text := text.translate(_TYPOGRAPHY).lower()):
        text = f"-{negative['enclosed'] or negative['trailing']}"
    if not (found := _AMOUNT.fullmatch(text)):
        return None
    sign, digits = found["sign"] + found["late_sign"], found["digits"]
    units = {_UNIT_OF.get(word) for word in (found["before"], found["after"]) if word}
    if len(sign) > 1 or len(units) > 1 or None in units:
        return None
    unit = next(iter(units), None) or ""
    if _WITH_POINT.fullmatch(digits):
        return Amount(Decimal(sign + re.sub("[,' ]", "", digits)), unit, is_unclear=bool(_EITHER.fullmatch(digits)))
    if _WITH_COMMA.fullmatch(digits):
        return Amount(Decimal(sign + re.sub("[.' ]", "", digits).replace(",", ".")), unit, has_decimal_comma=True)
    return None


def day(text: str) -> date | None:
    """Read a date with a year of four digits. 03/15/2024 is one, and 01/02/2024 could be two."""
    if len(text) > _LONGEST:
        return None
    parts = re.split(r"[-/.]|,? ", _MIDNIGHT.sub("", text.strip().lower()))
    if len(parts) != 3:
        return None
    first, second, third = parts
    orders = [(first, second, third)] if len(first) == 4 and first.isdigit() else []
    orders = orders or [(third, first, second), (third, second, first)]
    days = set()
    for year, month, day_of_month in orders:
        with suppress(ValueError):
            if re.fullmatch("[12][0-9]{3}", year) and len(day_of_month) <= 2:
                days.add(date(int(year), _MONTHS.get(month) or int(month), int(day_of_month)))
    return days.pop() if len(days) == 1 else None
