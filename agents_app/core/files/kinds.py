"""Tells what a file is from its content. A stated type could get an upload served as a page of the site."""

import codecs
import re

from xtractmime import extract_mime

PDF = "application/pdf"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
PARQUET = "application/vnd.apache.parquet"
DATA = (XLSX, PARQUET)
"""The types that only code can read."""
UNKNOWN = "application/octet-stream"
ACCEPTED = "an image (JPEG, PNG, HEIC, AVIF, WebP, GIF, TIFF or BMP), a PDF, text such as CSV, or WAV or MP3 audio"
FOR_CODE = "Only code can open it. An agent that has a working folder finds it there, also as your sub-agent."
"""What any other model is told of an upload that was accepted for code to read."""
_LONGEST_NAME = 120

# The accepted types, by the names that browsers' content sniffing gives them.
_TYPES: dict[bytes | None, str] = {
    **{f"image/{each}".encode(): f"image/{each}" for each in ("png", "jpeg", "gif", "webp", "bmp", "tiff")},
    b"audio/wave": "audio/wav",
    b"audio/mpeg": "audio/mpeg",
}
_MORE_SIGNATURES = (
    # The start of an MPEG audio frame. The library's own test misses some MP3s, such as those with a free bit rate.
    (b"\xff\xe0", b"\xff\xe0", None, b"audio/mpeg"),
    (b"II*\0", b"\xff" * 4, None, b"image/tiff"),
    (b"MM\0*", b"\xff" * 4, None, b"image/tiff"),
)
# Text can begin with these types' signatures, as a column named "BMI" or "ID3" does.
_SHORT_SIGNATURES = ("image/bmp", "audio/mpeg")
_HEIF = re.compile(rb"\0\0..ftyp(hei[cxms]|hev[cxms]|mif1|msf1|avi[fs])", re.DOTALL)
_PDF = re.compile(rb"%PDF-\d")
# The workbook's entry in a ZIP file's directory. Nothing is unpacked, so a ZIP bomb costs nothing here.
_WORKBOOK = re.compile(rb"PK\x01\x02.{24}\x0f\0.{16}xl/workbook\.xml", re.DOTALL)


def media_type_of(content: bytes, name: str = "") -> str:
    if heif := _HEIF.match(content):
        return "image/avif" if heif[1].startswith(b"avi") else "image/heic"
    is_text = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" not in content
    found = _TYPES.get(extract_mime(content, no_sniff=True, extra_types=_MORE_SIGNATURES))
    if found and not (is_text and found in _SHORT_SIGNATURES):
        return found
    # Readers allow up to 1,024 bytes before a PDF's header, and some servers do put a few there.
    if _PDF.match(content) or (_PDF.search(content, 0, 1024) and content.rstrip().endswith(b"%%EOF")):
        return PDF
    if content.startswith(b"PK\x03\x04") and _WORKBOOK.search(content):
        return XLSX
    if not is_text:
        return PARQUET if content.startswith(b"PAR1") and content.endswith(b"PAR1") else UNKNOWN
    return "text/csv" if name.lower().endswith(".csv") else "text/plain"


def plain_name(name: object) -> str:
    """Return the last part of a path, as one short line that is safe in a prompt, a header and a row."""
    last = re.split(r"[/\\]", name)[-1] if isinstance(name, str) else ""
    printable = "".join(each if each.isprintable() else " " for each in last).replace('"', "'").strip()
    return printable if len(printable) <= _LONGEST_NAME else f"{printable[: _LONGEST_NAME - 13]}...{printable[-10:]}"
