"""Finds card numbers, IBANs, email addresses and phone numbers in text.

A pattern proposes a candidate and a library judges it. Every repetition is bounded or starts only at the start of a
word, so the time is linear in the length of the text.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

from ..errors import ConfigurationError

Span = tuple[int, int]

_IDENTIFIER = re.compile(r"(?<![0-9a-f])(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32,}+)", re.I)
_GAP = r"[ ._-]{1,3}+"
_ESCAPE = re.compile(r"(?<=\\)[nrt]")  # In JSON that is passed as text, it would join the next word.

_CARD_SHAPES = [
    re.compile(rf"(?<![0-9])(?<!(?<![0-9A-Za-z])\+)(?=({shape})(?![0-9]))".replace("~", _GAP))
    for shape in (
        r"(?<![0-9]\.)[0-9]{13,19}",  # Not the decimals of a number.
        r"[0-9]{4}~[0-9]{4}~[0-9]{4}~[0-9]{1,4}",
        r"[0-9]{4}~[0-9]{4}~[0-9]{4}~[0-9]{4}~[0-9]{3}",
        r"[0-9]{4}~[0-9]{6}~[0-9]{4,5}",
        r"[0-9]{4}(?:[/+][0-9]{4}){3}",
        # Any other grouping counts only from the start of a row of numbers, and with one kind of separator.
        *(rf"(?<![0-9][ .-])[0-9](?:{gap}?[0-9]){{{more}}}" for gap in " -" for more in (14, 15)),
    )
]
# The prefixes and lengths that the card networks issue. One number in ten passes the checksum by chance.
_ISSUED = re.compile(
    r"4.{12}|4.{15}|4.{18}|(?:2[2-7]|8[12]|97).{14}|3[47].{13}|3[0689].{12}|(?:3[05689]|[56].).{14,17}"
)

_IBAN_START = re.compile(r"(?:(?<![a-z0-9])|(?<=iban))([a-z]{2})(?= ?[0-9]{2})", re.I | re.ASCII)

# Scripts that are written without spaces are left out, or an address would take its whole sentence along.
# The second class adds accents and vowel signs that are characters of their own.
_LETTER = r"(?:[^\W\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]|[\u0300-\u036f\u0900-\u0963])"
_LOCAL = rf"(?:{_LETTER}|[.+'\u2019-]|%(?!40))"
_EMAIL = re.compile(
    rf"(?<!{_LOCAL})[.'\u2019-]*+({_LOCAL}++(?:\\?[@\uff20]|%40|\s?[(\[]at[)\]]\s?|\s@\s)"
    r"(?![0-9]{1,9}\.[0-9])"  # Not a version or a price.
    rf"(?:(?:{_LETTER}|-){{1,63}}+\.){{1,10}}(?!(?:png|jpe?g|gif|svg|webp)\b)(?:(?![\d_]){_LETTER}){{2,63}}+)",
    re.I,
)

# Dates, times, ZIP+4 codes and ranges of months, which would otherwise be read as parts of phone numbers.
_NOT_PHONE = re.compile(
    r"(?<![0-9+])(?<![0-9][./-])(?:(?:19|20)[0-9]{2}([./-])[01]?[0-9]\1[0-3]?[0-9]|[0-3]?[0-9]([./-])[0-3]?[0-9]\2"
    r"(?:(?:19|20)[0-9]{2}|[0-9]{2})|[0-9]{5}-[0-9]{4}|[0-9]{1,2}[:/][0-9]{2}"
    r"|[01][0-9][./-]20[0-9]{2}[ -]{1,3}[01][0-9][./-]20[0-9]{2})(?![./-]?[0-9])"
)
_GROUPS = r"[0-9](?:[ ()./-]{0,3}+[0-9]){6,17}+"
_DOUBLE_ZERO = r"(?<![0-9][ .-])00 ?(?=[1-9][0-9]{0,2}[ (.-]|[1-9][0-9]{3,5} )"
_INTERNATIONAL = re.compile(rf"(?:(?<![0-9a-z])|(?<=tel)|(?<=phone))(?:\(?\+ ?|{_DOUBLE_ZERO})({_GROUPS})", re.I)
# Signed coordinates and amounts. With more decimals it is the "+49.30901820" that domain registries write.
_DECIMAL = re.compile(r"\+(?:[0-9]{1,3}\.[0-9]{4,7}|[0-9]{4,12}\.[0-9]{2})(?![.-]?[0-9])")
_NATIONAL = re.compile(rf"(?<![0-9a-z#+$])(?<![0-9a-z)][./-])\(?({_GROUPS})", re.I)
# 00 and a country code without a gap, which is also how barcodes and padded ids begin.
_JOINED = re.compile(r"(?<![0-9a-z#+$])(?<![0-9a-z)][./-])00([1-9][0-9]{8,13})(?![a-z]|[./-]?[0-9])", re.I)
_NORTH_AMERICAN = re.compile(
    r"(?<![0-9a-z#+])(?<![0-9a-z][.-])(?:1[ .-]?)?(?:\([2-9][0-9]{2}\)[ .-]?|[2-9][0-9]{2}(?:[ .-]| - ))"
    r"(?:[0-9]{3}(?:[ .-]| - )|(?:(?<=\))|(?<=\) ))[0-9]{3})[0-9]{4}(?![.-]?[0-9])",
    re.I,
)
_PHONE = r"(?:phone|t[eé]l[eé]fono?|(?<![a-z])(?:t[eé]l|mobile?|cell|fax|handy|portable|whatsapp))"
_PHONE_WORD = re.compile(
    rf"(?:{_PHONE}(?:s|n(?:o|r|umber|ummer))?|\bcall(?:ing|back)?|\b(?:reach|text) me|\b(?:my|contact) number)"
    r"(?![a-z])[^0-9]{0,20}\Z",
    re.I,
)
_PHONE_KEY = re.compile(rf"{_PHONE}[ _-]?(?:no|nr|number|nummer|home|work)?s?[ _-]?[0-9]?\Z", re.I)
_CODE_WORD = re.compile(r'(?<![a-z])(?:order|invoice|ticket|sku|id|ref)(?:[ _](?:no\.?|number))?[ :"]{1,4}\Z', re.I)
_GOES_ON = re.compile(r"[./-][0-9]")
_DIGITS = re.compile(r"[0-9]+")


def cards(text: str) -> list[Span]:
    from stdnum import ean, luhn

    plain = _plain(text)
    # Part of an IBAN can pass for a card, and replacing that part would hide the rest from `redact_ibans`.
    plain = _without(plain, _ibans(plain))
    found = []
    for match in (match for shape in _CARD_SHAPES for match in shape.finditer(plain)):
        digits = _digits(match[1])
        if _ISSUED.fullmatch(digits) and luhn.is_valid(digits) and not (len(digits) == 13 and ean.is_valid(digits)):
            found.append(match.span(1))
    return found


def ibans(text: str) -> list[Span]:
    return list(_ibans(_plain(text)))


def emails(text: str) -> list[Span]:
    return [match.span(1) for match in _EMAIL.finditer(_ESCAPE.sub(" ", text))]


def phones(text: str, regions: Iterable[str]) -> list[Span]:
    """Find numbers with a country code, and those without one that are valid in one of these regions."""
    plans = [_numbering_plan(region) for region in regions]
    plain = _plain(text)
    plain = _without(plain, [*_ibans(plain), *(match.span() for match in _DECIMAL.finditer(plain))])
    undated = _without(plain, (match.span() for match in _NOT_PHONE.finditer(plain)))
    # The second search finds numbers whose end looks like a date or a ZIP+4 code, as in +55 11 91234-5678.
    found = list(_accepted(_INTERNATIONAL, undated, _international))
    found += _accepted(_INTERNATIONAL, _without(plain, found), partial(_international, only_valid=True))
    plain = undated
    found += _accepted(_JOINED, _without(plain, found), lambda match: _joined(match, plans))
    if any(plan.country_code == 1 for plan in plans):
        found += [match.span() for match in _NORTH_AMERICAN.finditer(plain)]
    plain = _without(plain, found)
    return [*found, *_accepted(_NATIONAL, plain, lambda match: _national(match, plans))]


def is_phone_key(key: Any) -> bool:
    """Whether a value under this key, such as "phone_number", is announced as a phone number."""
    return isinstance(key, str) and bool(_PHONE_KEY.search(key[-30:]))


class _Plain(dict[int, str]):
    """A table for `str.translate`, which maps every kind of digit, space and dash to the ASCII one."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if character.isspace() or category == "Cf":
            character = " "
        elif category == "Pd" or character == "\u2212":
            character = "-"
        elif category == "Nd":
            character = str(int(character))
        elif "\uff01" <= character <= "\uff5e":  # The full-width forms of ASCII.
            character = chr(code - 0xFEE0)
        self[code] = character
        return character


def _plain(text: str) -> str:
    """Return text of the same length to search in, with plain separators and without UUIDs and hashes."""
    plain = _ESCAPE.sub(" ", text).translate(_Plain())
    return _without(plain, (match.span() for match in _IDENTIFIER.finditer(plain)))


def _without(text: str, spans: Iterable[Span]) -> str:
    parts, done = [], 0
    for start, end in sorted(spans):
        start, end = max(start, done), max(end, done)
        parts += [text[done:start], "|" * (end - start)]
        done = end
    return "".join([*parts, text[done:]])


def _digits(text: str) -> str:
    return "".join(_DIGITS.findall(text))


def _ibans(plain: str) -> Iterator[Span]:
    from stdnum import iban

    for start in _IBAN_START.finditer(plain):
        shape = _iban_shape(start[1].upper())
        match = shape and shape.match(plain, start.start())
        # The national check digits are left out. A number that fails only those is still somebody's.
        if match and iban.is_valid(match[0].replace("_", ""), check_country=False):
            yield match.span()


@cache
def _iban_shape(country: str) -> re.Pattern[str] | None:
    from stdnum import numdb

    if not (structure := numdb.get("iban").info(country)[0][1].get("bban")):
        return None
    length = 4 + sum(map(int, _DIGITS.findall(structure)))
    return re.compile(rf"(?:(?:{_GAP})?[a-z0-9]){{{length}}}(?![0-9])", re.I | re.ASCII)


def _readings(match: re.Match[str]) -> list[tuple[str, int]]:
    """Return the digits up to the end of each group, and that end, longest first. Another number may follow."""
    readings, digits = [], ""
    for group in _DIGITS.finditer(match.string, match.start(1), match.end(1)):
        digits += group[0]
        if 8 <= len(digits) <= 16 and not match.string[group.end() : group.end() + 1].isdigit():
            readings.append((digits, group.end()))
    return readings[::-1]


def _accepted(pattern: re.Pattern[str], plain: str, end_of: Callable[[re.Match[str]], int]) -> Iterator[Span]:
    """Yield the part of each candidate that is a number. `end_of` gives 0 if none is."""
    position = 0
    while match := pattern.search(plain, position):
        if end := end_of(match):
            yield match.start(), end
        position = end or match.end()


def _international(match: re.Match[str], *, only_valid: bool = False) -> int:
    from phonenumbers import COUNTRY_CODE_TO_REGION_CODE, PhoneMetadata

    possible, first = 0, _digits(match[1])[:3]
    code = next((code for code in (first[:1], first[:2], first) if int(code) in COUNTRY_CODE_TO_REGION_CODE), "")
    if not code or code[0] == "0":
        return 0
    plan: Any = PhoneMetadata.metadata_for_region_or_calling_code(int(code), COUNTRY_CODE_TO_REGION_CODE[int(code)][0])
    for digits, end in _readings(match):
        national = digits.removeprefix(code)
        if plan.national_prefix == "0":  # As in +44 (0)20.
            national = national.removeprefix("0")
        if _is_valid(plan, national):
            return end
        # After a plus, the right length is enough. The library does not know the newest ranges.
        if not only_valid and "+" in match[0] and len(national) in plan.general_desc.possible_length:
            possible = possible or end
    return possible


def _before(match: re.Match[str]) -> str:
    return match.string[max(match.start() - 40, 0) : match.start()]


def _joined(match: re.Match[str], plans: list[Any]) -> int:
    """Without a word such as "phone" before it, it must be a mobile's in one of the regions, and not a barcode."""
    from stdnum import ean

    if _CODE_WORD.search(_before(match)):
        return 0
    own = [plan for plan in plans if match[1].startswith(str(plan.country_code))]
    is_mobile = any(_is_mobile(plan, match[1].removeprefix(str(plan.country_code))) for plan in own)
    is_plausible = _PHONE_WORD.search(_before(match)) or (is_mobile and not ean.is_valid(match[0]))
    return _international(match) if is_plausible else 0


def _national(match: re.Match[str], plans: list[Any]) -> int:
    before = _before(match)
    if _CODE_WORD.search(before):
        return 0
    is_announced = bool(_PHONE_WORD.search(before))
    for digits, end in _readings(match):
        written = match.string[match.start(1) : end]
        # Without a word such as "phone" before it, a number must be grouped or a mobile's, and not part of a code.
        is_grouped = not written.isdigit() and written[1].isdigit() and len(digits) >= 9
        if not is_announced and _GOES_ON.match(match.string, end):
            continue
        for plan in plans:
            prefix = plan.national_prefix or ""
            national = digits.removeprefix(prefix)
            has_shape = is_grouped or (written.isdigit() and prefix == "0" and _is_mobile(plan, national))
            is_plausible = is_announced or (has_shape and plan.country_code != 1 and digits.startswith(prefix))
            if is_plausible and _is_valid(plan, national):
                return end
    return 0


def _is_mobile(plan: Any, national: str) -> bool:
    from phonenumbers import PhoneNumber, PhoneNumberType, number_type

    is_possible = len(national) in plan.mobile.possible_length
    return is_possible and number_type(PhoneNumber(plan.country_code, int(national))) == PhoneNumberType.MOBILE


def _is_valid(plan: Any, national: str) -> bool:
    from phonenumbers import PhoneNumber, is_valid_number

    # The library's parser and matcher are too slow for text that is full of near misses.
    if len(national) not in plan.general_desc.possible_length or national.startswith("00"):
        return False
    return is_valid_number(PhoneNumber(plan.country_code, int(national), italian_leading_zero=national[0] == "0"))


def _numbering_plan(region: str) -> Any:
    from phonenumbers import PhoneMetadata

    if (plan := PhoneMetadata.metadata_for_region(region)) is None:
        raise ConfigurationError(f'AGENTS["PHONE_REGIONS"]: "{region}" is not the code of a country.')
    return plan
