"""Turns an image upright, shrinks it, and leaves its metadata behind."""

import base64
import struct
from contextlib import suppress
from io import BytesIO
from typing import Any

from pi_heif import register_heif_opener
from PIL import ExifTags, Image, ImageCms, ImageStat, UnidentifiedImageError

_TAKEN_BY_PROVIDERS = ("PNG", "JPEG", "GIF", "WEBP")
_FORMATS = (*_TAKEN_BY_PROVIDERS, "AVIF", "HEIF", "TIFF", "BMP")
_PHOTOS = ("JPEG", "MPO", "AVIF", "HEIF")
# Entries of `Image.info` that say nothing about who made the image, or where.
_HARMLESS = {
    *("jfif", "jfif_version", "jfif_unit", "jfif_density", "progressive", "progression", "dpi", "aspect"),
    *("gamma", "srgb", "chromaticity", "interlace", "version", "background", "loop", "duration", "timestamp"),
}
# What makes an image upright, by its EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}


def read(content: bytes, *, max_pixels: int, max_side: int, max_bytes: int) -> dict[str, Any]:
    register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    Image.MAX_IMAGE_PIXELS = None  # The check below replaces Pillow's, and can name the size.
    try:
        image = Image.open(BytesIO(content), formats=_FORMATS)
        width, height = image.size
        if width * height > max_pixels:
            limit = f"The limit is {max_pixels // 10**6} megapixels."
            return {"problem": f"It has {width:,} by {height:,} pixels. {limit} Send a smaller copy."}
        return _prepare(image, content, max_side, max_bytes)
    except MemoryError:
        raise
    except UnidentifiedImageError:
        return {"problem": "It begins like an image, but is damaged or incomplete."}
    except Exception as error:  # Decoders raise many kinds.
        return {"problem": f"The image is damaged or incomplete ({str(error).strip()[:100]})."}


def _prepare(image: Image.Image, content: bytes, max_side: int, max_bytes: int) -> dict[str, Any]:
    is_photo = image.format in _PHOTOS
    # A photo's other frames are depth maps and previews, which nobody misses.
    has_frames = image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False)
    longest_side = max(image.size)
    is_small = len(content) <= max_bytes and longest_side <= max_side
    scale = min(max_side / longest_side, 1)
    image.draft(None, (max(int(image.width * scale), 1), max(int(image.height * scale), 1)))
    image.load()
    if is_small and not has_frames and _is_plain(image, content):
        return {"pixels": image.width * image.height}
    profile = image.info.get("icc_profile")
    image = _opaque(_eight_bit(_upright(image)))
    image.thumbnail((max_side, max_side), Image.Resampling.LANCZOS)
    image = _srgb(image, profile)
    image.info = {}
    # Screenshots and drawings stay lossless if they fit, because JPEG blurs small text.
    kind = "JPEG" if is_photo else "PNG"
    while len(encoded := _encode(image, kind)) > max_bytes:
        if kind == "JPEG":
            image.thumbnail((max(image.size) * 0.85,) * 2, Image.Resampling.LANCZOS)
        kind = "JPEG"
    remarks = ["Only its first frame or page is shown."] if has_frames else []
    if max(image.size) < longest_side:
        remarks.append(f"It was reduced to {max(image.size) / longest_side:.0%} of its width and height.")
    return {
        "media_type": f"image/{kind.lower()}",
        "data": base64.b64encode(encoded).decode(),
        "pixels": image.width * image.height,
        "remark": " ".join(remarks),
    }


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's `exif_transpose` also rewrites the other tags, and fails on one that a camera wrote badly."""
    with suppress(KeyError, SyntaxError, ValueError, struct.error):
        return image.transpose(_TURNS[image.getexif()[ExifTags.Base.Orientation]])
    return image


def _is_plain(image: Image.Image, content: bytes) -> bool:
    """Whether the file can be sent as it is: every provider takes it, and it holds only opaque pixels."""
    segments = {name for name, _ in getattr(image, "applist", ())} - {"APP0"}
    trailer = content.partition(_ENDINGS[image.format])[2] if image.format in _ENDINGS else b""
    has_metadata = any((image.info.keys() - _HARMLESS, segments, trailer, getattr(image, "private_chunks", ())))
    is_usual = image.format in _TAKEN_BY_PROVIDERS and image.mode in ("1", "L", "P", "RGB", "RGBA")
    return is_usual and not has_metadata and not _is_see_through(image)


def _is_see_through(image: Image.Image) -> bool:
    return image.has_transparency_data and _with_alpha(image).getchannel("A").getextrema() != (255, 255)


def _with_alpha(image: Image.Image) -> Image.Image:
    return image if image.mode == "RGBA" else image.convert("RGBA")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep greys to 0-255. Pillow's own conversion clips them, which leaves a white image."""
    if not image.mode.startswith(("I", "F")):
        return image
    deep: Any = image.convert("F")
    low, high = (0, 65535) if image.mode.startswith("I;16") else deep.getextrema()
    scaled: Image.Image = deep.point(lambda value: (value - low) * (255 / (high - low or 1)))
    return scaled.convert("L")


def _opaque(image: Image.Image) -> Image.Image:
    """Put the image on white, or on black if it is nearly white itself. Dropping the alpha would hide dark text."""
    if not _is_see_through(image):
        return image if image.mode in ("L", "RGB", "CMYK") else image.convert("L" if image.mode == "1" else "RGB")
    image = _with_alpha(image)
    alpha = image.getchannel("A")
    darkest, _ = ImageStat.Stat(image.convert("L"), alpha).extrema[0]
    flat = Image.new("RGB", image.size, "black" if darkest > 200 else "white")
    flat.paste(image, mask=alpha)
    return flat


def _srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile and image.mode != "L":
        with suppress(ImageCms.PyCMSError):  # A bad profile is no reason to refuse a photo.
            target = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, BytesIO(profile), target, outputMode="RGB") or image
    return image.convert("RGB") if image.mode == "CMYK" else image


def _encode(image: Image.Image, kind: str) -> bytes:
    image.save(buffer := BytesIO(), kind, quality=85)
    return buffer.getvalue()
