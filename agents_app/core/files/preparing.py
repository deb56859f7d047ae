"""Prepares a file for models, once. The result is the same for every model, so it can be stored."""

import base64
import codecs
import hashlib
import threading
from dataclasses import dataclass, replace

from cachetools import LRUCache, cached

from ..jsonvalues import clean
from ..llm.media import Media
from . import isolation, kinds

MAX_BYTES = 20_000_000
MAX_PIXELS = 120_000_000
MAX_PAGES = 100
MAX_CHARACTERS = 400_000
# Anthropic's limit in a request of over 20 images. Using it always means that an image never has to change later.
_SENT_SIDE = 2000
# Ten images of this size, as base64, fit in one request to any provider.
_SENT_BYTES = 1_250_000
_CACHED_CHARACTERS = 100_000_000
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass(frozen=True, kw_only=True)
class Prepared(Media):
    """A file that has been read. `data` is an image as it is sent, or a PDF or a sound as it came."""

    text: str = ""
    """A text file's content, or the text of a PDF."""
    is_cut: bool = False
    encoding: str = ""
    """The codec with which Python reads a text file."""
    pixels: int = 0
    pages: int = 0
    encrypted: bool = False
    """Set for a PDF that opens without a password. Providers still refuse it as a file."""
    remark: str = ""
    """What the model should know about how the file was changed."""
    problem: str = ""
    """Why the file cannot be read, if it cannot."""


def prepare(content: bytes, name: str = "") -> Prepared:
    """Read the file. A bad one gives a result with a `problem`, and does not raise."""
    file = Prepared(media_type=kinds.media_type_of(content, name), name=name)
    if not content:
        return replace(file, problem="It is empty.")
    if len(content) > MAX_BYTES:
        return replace(file, problem=f"It is larger than {MAX_BYTES // 10**6} MB.")
    if file.media_type in (kinds.UNKNOWN, *kinds.DATA):
        return replace(file, problem=f"A file must be {kinds.ACCEPTED}. Save a document as PDF, or a sheet as CSV.")
    if file.kind == "text":
        return _decoded(file, content)
    found = {}
    if file.kind == "image":
        found = isolation.read("image", content, max_pixels=MAX_PIXELS, max_side=_SENT_SIDE, max_bytes=_SENT_BYTES)
    elif file.media_type == kinds.PDF:
        found = isolation.read("pdf", content, max_pages=MAX_PAGES, max_characters=MAX_CHARACTERS)
    file = replace(file, **found)
    if not (file.problem or file.data):
        file = replace(file, data=base64.b64encode(content).decode())
    return _with_text(file, file.text)


def prepared(media: Media) -> Prepared:
    """Return the prepared form of any Media. Sounds, and files that the provider fetches, are taken on trust."""
    if isinstance(media, Prepared):
        return media
    name = kinds.plain_name(media.name)
    if media.kind == "audio" or media.is_remote:
        return Prepared(media_type=media.media_type, data=media.data, url=media.url, name=name)
    return replace(_prepare_once(media), name=name)


@cached(
    LRUCache(_CACHED_CHARACTERS, getsizeof=lambda file: 1000 + len(file.data) + len(file.text)),
    key=lambda media: hashlib.sha256((media.url or media.data).encode(errors="replace")).digest(),
    lock=threading.Lock(),
)
def _prepare_once(media: Media) -> Prepared:
    try:
        content = content_of(media)
    except ValueError:
        return Prepared(media_type=kinds.UNKNOWN, problem="Its data is not base64.")
    return prepare(content)


def content_of(media: Media) -> bytes:
    """Return the bytes in `data` or in a data URL. Raise ValueError if they are not base64."""
    return base64.b64decode(media.url.partition(",")[2] if media.url.startswith("data:") else media.data)


def decode(content: bytes) -> tuple[str, str]:
    """Return the whole text of a text file, and the encoding that it was read in."""
    from bs4.dammit import UnicodeDammit

    # These two come before the library's own guess, which misreads short Western files.
    read = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    return read.unicode_markup or "", str(read.original_encoding)


def _decoded(file: Prepared, content: bytes) -> Prepared:
    text, encoding = decode(content)
    # Unlike the codecs that the library names, these leave a byte order mark out of the text.
    marked = (codec for mark, codec in _BYTE_ORDER_MARKS.items() if content.startswith(mark))
    file = replace(file, encoding=next(marked, encoding))
    if not encoding.startswith("utf"):
        file = replace(file, remark=f"It is not UTF-8 and was read as {encoding}. Letters may be wrong.")
    return _with_text(file, text.replace("\r\n", "\n").replace("\r", "\n"))


def _with_text(file: Prepared, text: str) -> Prepared:
    return replace(file, text=clean(text[:MAX_CHARACTERS]), is_cut=len(text) > MAX_CHARACTERS)
