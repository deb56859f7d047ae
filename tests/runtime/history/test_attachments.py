"""The type of a file is read from its content. The samples were written by Pillow, LAME and Python's wave module."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_app import InvalidRequest
from agents_app.runtime.history import attachments

SAMPLES = sorted(Path(__file__).with_name("media").iterdir())
TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".wav": "audio/wav",
    ".mp3": "audio/mpeg",
}


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_each_accepted_format_gets_its_type(path):
    with path.open("rb") as file:
        assert attachments.read(file) == (TYPES[path.suffix], path.read_bytes())


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"  ",
        b"<html><script>",
        b"GIFT,10\n",
        "a,b\n".encode("utf-16"),
        b"RIFF\0\0\0\0AVI LIST",
        b"%PDF-1.7",
        b"BM\0\0\0\0",
    ],
)
def test_other_content_is_refused(content):
    with pytest.raises(InvalidRequest, match="must be a PNG"):
        attachments.read(content)


@given(st.sampled_from([b"", b"\xff", b"RIFF", b"\x1a\x45\xdf\xa3\x42\x82", b"\0\0\0\x10ftyp"]), st.binary(max_size=40))
def test_any_bytes_get_an_accepted_type_or_a_refusal(start, rest):
    with suppress(InvalidRequest):
        assert attachments.read(start + rest)[0] in TYPES.values()
