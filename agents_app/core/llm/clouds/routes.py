"""Turns a request in a vendor's own format into the path and body that a cloud takes."""

from dataclasses import dataclass, replace
from urllib.parse import quote

from ...errors import ConfigurationError
from ...jsonvalues import JSONObject
from ..profiles import Profile
from .settings import AZURE, BEDROCK, VERTEX, Cloud

ANTHROPIC_VERSION = "2026-10-21"
"""What Anthropic's own clients for Bedrock and Vertex put in the body."""
# The fields of a Messages request that these clouds read from the path, and refuse in the body.
_IN_PATH = {BEDROCK: ("model", "stream"), VERTEX: ("model",)}


@dataclass(frozen=True, kw_only=True)
class CloudProfile(Profile):
    cloud: str
    """Whose price list applies."""


def profile_on(cloud: Cloud, profile: Profile) -> Profile:
    # Bedrock enforces an output schema for some models only, and Vertex only where an organisation's policy allows it.
    enforces = profile.structured_output and (cloud.name, profile.vendor) == (AZURE, "openai")
    return replace(CloudProfile(**vars(profile), cloud=cloud.name), structured_output=enforces)


def path_on(cloud: Cloud, vendor: str, model: str, path: str, stream: bool) -> str:
    """Return what the cloud has in place of the format's own path, below the provider's base URL."""
    model = cloud.deployments.get(model, model)
    if (cloud.name, vendor) == (BEDROCK, "anthropic"):
        return f"/model/{_segment(model, ':')}/{'invoke-with-response-stream' if stream else 'invoke'}"
    if cloud.name != VERTEX:
        return path
    place = f"/projects/{cloud.project}/locations/{cloud.region}"
    if vendor == "anthropic":
        action = "streamRawPredict" if stream else "rawPredict"
        return f"{place}/publishers/anthropic/models/{_segment(model, '@')}:{action}"
    return f"{place}/endpoints/openapi{path}"


def body_on(cloud: Cloud, vendor: str, body: JSONObject) -> JSONObject:
    model = cloud.deployments.get(body["model"], body["model"])
    if vendor == "gemini" and "/" not in model:
        model = f"google/{model}"
    body = {**body, "model": model}
    if vendor != "anthropic":
        return body
    body = _with_cache_marker(body)
    if in_path := _IN_PATH.get(cloud.name):
        return {"anthropic_version": ANTHROPIC_VERSION} | {key: body[key] for key in body if key not in in_path}
    return body


def _segment(model: str, safe: str) -> str:
    """Escape a model's name, which can come from the admin, so that it cannot lead credentials to another path."""
    if not model.strip("."):
        raise ConfigurationError(f'"{model}" is not the name of a model.')
    return quote(model, safe=safe)


def _with_cache_marker(body: JSONObject) -> JSONObject:
    """Move `cache_control` to the block that it stands for. Bedrock and Vertex can refuse it at the top level."""
    body = dict(body)
    if (marker := body.pop("cache_control", None)) and body["messages"]:
        *earlier, last = body["messages"]
        blocks = list(last["content"])
        if markable := [index for index, block in enumerate(blocks) if "thinking" not in block["type"]]:
            blocks[markable[-1]] = {**blocks[markable[-1]], "cache_control": marker}
        body["messages"] = [*earlier, {**last, "content": blocks}]
    return body
