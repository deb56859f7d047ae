"""The media types of request bodies."""

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"


def essence(content_type: str) -> str:
    """Return the media type without its parameters, such as a charset."""
    return content_type.partition(";")[0].strip().lower()


def is_json(content_type: str) -> bool:
    return "json" in essence(content_type) and not essence(content_type).endswith(("ndjson", "jsonl", "json-seq"))
