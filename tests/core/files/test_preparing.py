"""What a file becomes for a model. The HEIC sample was written by libheif, and the encrypted PDFs by pypdf."""

import random
import struct
import sys
import zlib
from io import BytesIO

import pytest
from PIL import Image, ImageCms

from agents_app import ConfigurationError
from agents_app.core.files import isolation, kinds
from agents_app.core.files.preparing import MAX_CHARACTERS, content_of, prepare
from tests.support.files import PNG, SAMPLES, camera_tags, pdf, pdf_of_streams, saved, scene, sideways_photo

HEIC = (SAMPLES / "sideways.heic").read_bytes()
RED, BLUE = (255, 0, 0), (0, 0, 255)


def sent(content):
    file = prepare(content)
    assert file.problem == ""
    assert b"SecretCam" not in content_of(file)
    image = Image.open(BytesIO(content_of(file)))
    assert image.get_format_mimetype() == file.media_type
    return image


def corners(image):
    """The colours near the top left and the top right."""
    return [image.convert("RGB").getpixel((image.width * x // 4, image.height // 4)) for x in (1, 3)]


def near(*colours):
    return [pytest.approx(colour, abs=12) for colour in colours]


SCENES = {
    "sideways JPEG": sideways_photo(),
    "mirrored JPEG": saved(scene().transpose(Image.Transpose.FLIP_LEFT_RIGHT), "JPEG", exif=camera_tags(2)),
    "upright JPEG with a place": saved(scene(), "JPEG", exif=camera_tags(1)),
    "JPEG with a comment": saved(scene(), "JPEG", comment="SecretCam"),
    "JPEG with a second picture": saved(scene(), "MPO", save_all=True, append_images=[Image.new("RGB", (9, 9))]),
    "CMYK JPEG": saved(scene().convert("CMYK"), "JPEG"),
    "colour profile": saved(
        scene(), "JPEG", icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    ),
    "bad colour profile": saved(scene(), "JPEG", icc_profile=b"SecretCam"),
    "sideways HEIC": HEIC,
    "sideways AVIF": saved(scene().rotate(90, expand=True), "AVIF", exif=camera_tags(6)),
    "sideways TIFF": saved(scene().rotate(90, expand=True), "TIFF", tiffinfo={0x0112: 6}),
    "upside-down WebP": saved(scene().rotate(180), "WEBP", exif=camera_tags(3)),
    "palette PNG with tags": saved(scene().convert("P"), "PNG", exif=camera_tags(1)),
    "sideways JPEG with a mistyped tag": sideways_photo().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02"),
    "PNG with junk for tags": saved(scene(), "PNG", exif=b"Exif\0\0SecretCam"),
    "JPEG with data after its end": saved(scene(), "JPEG") + b"SecretCam",
    "BMP": saved(scene(), "BMP"),
}


@pytest.mark.parametrize("content", SCENES.values(), ids=SCENES)
def test_an_image_is_sent_upright_in_its_colours_and_without_its_tags(content):
    image = sent(content)
    assert (image.format in ("PNG", "JPEG"), image.mode, image.width / image.height) == (True, "RGB", 1.5)
    assert not image.getexif()
    assert corners(image) == near(RED, BLUE)


def test_a_small_image_without_tags_is_sent_as_it_is():
    assert content_of(prepare(PNG)) == PNG


@pytest.mark.parametrize(
    ("content", "size"),
    [(sideways_photo((4500, 3000)), (2000, 1333)), (saved(scene((9000, 2)), "PNG"), (2000, 1))],
    ids=["photo", "strip"],
)
def test_a_large_image_is_shrunk(content, size):
    assert sent(content).size == size
    assert prepare(content).remark.startswith("It was reduced to ")


def test_an_image_that_does_not_compress_is_shrunk_until_it_fits_and_always_to_the_same_bytes():
    noise = saved(Image.frombytes("RGB", (1500, 1500), random.Random(1).randbytes(1500 * 1500 * 3)), "BMP")
    first = prepare(noise)
    assert 500_000 < len(content_of(first)) <= 1_250_000
    assert prepare(noise) == first


@pytest.mark.parametrize(("ink", "paper"), [((0, 0, 0), (255, 255, 255)), ((255, 255, 255), (0, 0, 0))])
def test_a_drawing_on_a_transparent_ground_stays_visible(ink, paper):
    image = Image.new("RGBA", (60, 40), (*ink, 0))
    image.paste((*ink, 255), (0, 0, 30, 20))
    assert corners(sent(saved(image, "PNG"))) == [ink, paper]


@pytest.mark.parametrize(("mode", "kind"), [("I;16", "PNG"), ("I;16B", "TIFF")])
def test_sixteen_bit_greys_are_scaled_and_not_clipped(mode, kind):
    image = Image.frombytes(mode, (8, 8), b"\x80\x80" * 64)
    assert corners(sent(saved(image, kind))) == near((128, 128, 128), (128, 128, 128))


@pytest.mark.parametrize("kind", ["GIF", "TIFF"])
def test_of_several_frames_the_first_is_sent_and_the_model_is_told(kind):
    file = prepare(saved(scene(), kind, save_all=True, append_images=[Image.new("RGB", (60, 40))]))
    image = Image.open(BytesIO(content_of(file)))
    assert (image.n_frames, corners(image), file.remark) == (1, [RED, BLUE], "Only its first frame or page is shown.")


def claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


BAD = {
    "bomb": (claiming(60_000, 60_000), "60,000 by 60,000 pixels. The limit is 120 megapixels"),
    "half a JPEG": (saved(scene((600, 400)), "JPEG")[:2000], "damaged or incomplete"),
    "half a PNG": (PNG[:45], "damaged or incomplete"),
    "half a HEIC": (HEIC[:-40], "damaged or incomplete"),
    "half a PDF": (pdf("One")[:200], "PDF is damaged"),
    "password": ((SAMPLES / "password.pdf").read_bytes(), "needs a password"),
    "long PDF": (pdf(*["x"] * 101), "101 pages. The limit is 100"),
}


@pytest.mark.parametrize(("content", "said"), BAD.values(), ids=BAD)
def test_a_bad_file_has_its_cause_named(content, said):
    file = prepare(content)
    assert (said in file.problem, file.data) == (True, ""), file.problem


def test_a_pdf_gives_its_text_by_page():
    file = prepare(b"\r\n" + pdf("Café: 3 €", ""))
    assert (file.pages, file.text) == (2, "[Page 1]\nCafé: 3 €\n\n[Page 2]\n[This page has no text.]")


def test_what_was_typed_into_a_form_is_part_of_the_text():
    assert prepare(pdf("Name:", field=b"Ada Lovelace")).text == "[Page 1]\nName:\nAda Lovelace"


def test_a_pdf_that_is_encrypted_but_needs_no_password_is_read():
    file = prepare((SAMPLES / "restricted.pdf").read_bytes())
    assert (file.encrypted, file.text) == (True, "[Page 1]\nBalance: 12")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces both limits.")
@pytest.mark.parametrize(
    ("limit", "value", "drawing", "pages"),
    [("MEMORY_BYTES", 100_000_000, b"0 0 9 9 re f ", 1), ("CPU_SECONDS", 1, b"q Q ", 100)],
)
def test_a_small_pdf_that_unpacks_to_a_huge_one_is_stopped(monkeypatch, limit, value, drawing, pages):
    monkeypatch.setattr(isolation, limit, value)
    content = pdf_of_streams([zlib.compress(drawing * 1_500_000)] * pages, encoding=b"/Filter/FlateDecode")
    assert prepare(content).problem.startswith("Reading it takes over")
    assert prepare(pdf("Fine")).problem == ""


@pytest.mark.skipif(sys.platform == "win32", reason="uWSGI does not run there.")
def test_files_are_read_under_a_server_that_embeds_python(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/nowhere/uwsgi")
    assert prepare(PNG).pixels == 64


def test_a_missing_library_is_not_blamed_on_the_file(monkeypatch):
    monkeypatch.setattr(sys, "path", [each for each in sys.path if "site-packages" not in each])
    with pytest.raises(ConfigurationError, match="not installed: No module named 'pi_heif'"):
        isolation.read("image", PNG)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_is_read_however_it_was_saved(encoding, ending):
    text = "name;price\nCrème brûlée;3,50 €\n“Señor” Müller;1\n"
    file = prepare(text.replace("\n", ending).encode(encoding), "MENU.CSV")
    assert (file.media_type, file.text) == ("text/csv", text)


def test_text_is_cut_only_beyond_the_limit():
    assert [prepare(b"x" * length).is_cut for length in (MAX_CHARACTERS, MAX_CHARACTERS + 1)] == [False, True]


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("C:\\Users\\ada\\März.csv", "März.csv"),
        ('a"\r\nb\0\u202e\ud800.txt', "a'  b   .txt"),
        ("x" * 300 + ".csv", "x" * 107 + "...xxxxxx.csv"),
        (3, ""),
    ],
    ids=["path", "controls", "long", "descriptor"],
)
def test_a_name_becomes_one_plain_line(name, plain):
    assert kinds.plain_name(name) == plain
