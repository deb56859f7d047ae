"""Serves an attached file so that no browser takes it for a page of this site."""

from django.http import HttpResponse
from django.utils.http import content_disposition_header
from rest_framework import exceptions

from ..core.files.kinds import plain_name
from ..models import Attachment


def response(attachment: Attachment, *, resized: bool) -> HttpResponse:
    """Return the original, or the copy that models get, where an image has one."""
    stored, media_type, name = attachment.file, attachment.media_type, plain_name(attachment.name)
    if resized and attachment.resized and attachment.prepared:
        stored, media_type, name = attachment.resized, attachment.prepared["media_type"], ""
    is_download = attachment.kind not in ("image", "audio")
    headers = {
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "private, no-cache",
        "Content-Disposition": content_disposition_header(is_download, name) or "inline",
    }
    if is_download:
        headers["Content-Security-Policy"] = "default-src 'none'; sandbox"
    try:
        with stored.open("rb") as file:
            return HttpResponse(file.read(), content_type=media_type, headers=headers)
    except FileNotFoundError:
        raise exceptions.NotFound("The file is no longer in storage.") from None
