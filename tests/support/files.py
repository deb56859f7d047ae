"""Real images and PDFs for tests."""

from io import BytesIO
from pathlib import Path

from PIL import Image

SAMPLES = Path(__file__).parents[1] / "core" / "files" / "samples"


def saved(image, kind, **options):
    image.save(buffer := BytesIO(), kind, **options)
    return buffer.getvalue()


PNG, GIF = (saved(Image.new("RGB", (8, 8), "teal"), kind) for kind in ("PNG", "GIF"))


def scene(size=(60, 40)):
    """A blue picture whose top left quarter is red."""
    image = Image.new("RGB", size, "blue")
    image.paste("red", (0, 0, size[0] // 2, size[1] // 2))
    return image


def camera_tags(orientation):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = orientation, "SecretCam"
    exif.get_ifd(0x8825)[1] = "N"
    return exif


def sideways_photo(size=(60, 40)):
    """The scene as a phone stores it: on its side, with a tag that says so."""
    return saved(scene(size).rotate(90, expand=True), "JPEG", exif=camera_tags(6))


def pdf(*pages, field=None):
    """A PDF with one line of text on each page. `field` is what was typed into a form field on each."""
    streams = [b"BT /F 12 Tf 20 810 Td (%s) Tj ET" % text.encode("cp1252") if text else b"" for text in pages]
    return pdf_of_streams(streams, field=field)


def pdf_of_streams(streams, *, encoding=b"", field=None):
    kids = b" ".join(b"%d 0 R" % (5 + 2 * index) for index in range(len(streams)))
    form = b"/AcroForm<</Fields[4 0 R]/DR<</Font<</F 3 0 R>>>>>>" if field else b""
    objects = [
        b"<</Type/Catalog/Pages 2 0 R%s>>" % form,
        b"<</Type/Pages/MediaBox[0 0 595 842]/Count %d/Kids[%s]>>" % (len(streams), kids),
        b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>",
        b"<</Type/Annot/Subtype/Widget/FT/Tx/T(a)/V(%s)/F 4/DA(/F 12 Tf)/Rect[20 600 300 620]>>" % (field or b""),
    ]
    for stream in streams:
        page = b"<</Type/Page/Parent 2 0 R/Resources<</Font<</F 3 0 R>>>>/Contents %d 0 R%s>>"
        objects.append(page % (len(objects) + 2, b"/Annots[4 0 R]" if field else b""))
        objects.append(b"<</Length %d%s>>\nstream\n%s\nendstream" % (len(stream), encoding, stream))
    content, table = b"%PDF-1.4\n", b"xref\n0 %d\n0000000000 65535 f \n" % (len(objects) + 1)
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(content)
        content += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    return (
        content
        + table
        + b"trailer\n<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % (len(objects) + 1, len(content))
    )
