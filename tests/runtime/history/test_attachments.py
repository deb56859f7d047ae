"""The type of a file is read from its content. The samples were written by Pillow, LAME and Python's wave module."""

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
        assert attachments.read(file) == attachments.Upload(TYPES[path.suffix], path.read_bytes(), path.name)


@pytest.mark.parametrize(
    "content",
    [
        b"<html><script>",
        b"<svg onload=x>",
        b"GIFT,10\n",
        b"BMI,age\n",
        b"ID3,name\n",
        "a,b\n".encode("utf-16"),
        b"A PDF begins with %PDF-1.7.",
    ],
)
def test_text_is_plain_text_whatever_it_looks_like(content):
    assert attachments.read(content).media_type == "text/plain"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "is empty"),
        (b"RIFF\0\0\0\0AVI LIST", "must be an image"),
        (b"PK\3\4\x14\0", "a sheet as CSV"),
        (b"%PDF-1.7", "PDF is damaged"),
        (b"BM\0\0\0\0", "damaged"),
    ],
)
def test_other_content_is_refused(content, said):
    with pytest.raises(InvalidRequest, match=f"File 2 was refused.*{said}"):
        attachments.checked(attachments.read_all([b"Fine.", content]))


@given(st.sampled_from([b"", b"\xff", b"RIFF", b"\x1a\x45\xdf\xa3\x42\x82", b"\0\0\0\x10ftyp"]), st.binary(max_size=40))
def test_any_bytes_get_a_type_that_no_browser_runs(start, rest):
    others = {"image/bmp", "image/tiff", "image/heic", "image/avif", "text/plain", "application/octet-stream"}
    assert attachments.read(start + rest).media_type in {*TYPES.values(), *others}
