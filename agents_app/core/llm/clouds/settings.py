"""The keys that put a provider on a cloud, and the address that they lead to."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from ...errors import ConfigurationError, suggest
from ...validation import Checked

AZURE, BEDROCK, MANTLE, VERTEX = "azure", "bedrock", "bedrock-mantle", "vertex"


@dataclass(frozen=True, kw_only=True)
class Cloud:
    name: str
    region: str = ""
    project: str = ""
    deployments: Mapping[str, str] = field(default_factory=dict)
    """The cloud's own name for a model, where that does not say which model it is."""
    credentials: Callable[[], Any] | None = field(default=None, repr=False)
    """Returns the credentials of the cloud's own library. If unset, the library looks for its default ones."""


# For each cloud, the vendors that it serves, and the path of each one's API.
_PATHS = {
    AZURE: {"openai": "/openai/v1", "anthropic": "/anthropic"},
    BEDROCK: {"anthropic": "", "openai": "/openai/v1"},
    MANTLE: {"anthropic": "/anthropic", "openai": "/openai/v1"},
    VERTEX: {"gemini": "/v1", "anthropic": "/v1"},
}
# The keys that each cloud needs, with an example of each.
_REQUIRED = {
    AZURE: {"base_url": "https://my-resource.openai.azure.com"},
    BEDROCK: {"region": "us-east-1"},
    MANTLE: {"region": "us-east-1"},
    VERTEX: {"region": "global", "project": "my-project"},
}
# These become part of a host name and of a path. Old Google projects have a domain and a colon in their id.
_SHAPES = {"region": r"[a-z][a-z0-9-]{0,40}", "project": r"[a-z0-9][a-z0-9.:-]{0,100}"}
_VERTEX_HOSTS = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
_NICKNAMES = {AZURE: "azure|foundry|microsoft", MANTLE: "mantle", BEDROCK: "bedrock|aws|amazon", VERTEX: "vertex|gcp"}
# What the clouds' own clients call these settings.
_FOREIGN_KEYS = {
    "location|vertex_location|region_name": 'Write "region".',
    "endpoint|azure_endpoint|endpoint_url|resource": 'Write "base_url".',
    "api_version": "Leave it out: Azure is reached through its v1 API, which has no versions.",
    "(azure_)?deployment(_name)?": 'Write "deployments": {"the model": "its deployment"}.',
    "(aws_)?(profile|access_key|secret_|session_token).*|azure_ad_.*|token_provider|access_token": (
        'Leave it to the cloud\'s own variables, or give "credentials", a function that returns them.'
    ),
}


class CloudSettings(Checked):
    cloud: str | None = None
    region: str | None = None
    project: str | None = None
    deployments: dict[str, str] = Field(default_factory=dict)
    credentials: Any = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_foreign_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, Mapping) else ():
            for pattern, advice in _FOREIGN_KEYS.items():
                if "cloud" in data and re.fullmatch(pattern, str(key)):
                    raise ValueError(f'unknown key "{key}". {advice}')
        return data

    @field_validator("credentials")
    @classmethod
    def _is_function(cls, value: Any) -> Any:
        if value is not None and not callable(value):
            raise ValueError("give a function that returns the credentials, so that each process makes its own")
        return value


def advice_for(word: str) -> str:
    """If the word names a cloud, return how to set that cloud up."""
    for name, pattern in _NICKNAMES.items():
        if re.search(pattern, word.lower()):
            return f'For that cloud, write "cloud": "{name}", with {_vendor_choices(name)}.'
    return ""


def locate(settings: CloudSettings, vendor: str, base_url: str) -> tuple[Cloud, str]:
    """Check the settings, and return the cloud and the base URL of the vendor's API there."""
    name = settings.cloud or ""
    if name not in _PATHS:
        raise ConfigurationError(f'unknown cloud "{name}". {advice_for(name) or suggest(name, _PATHS)}')
    if vendor not in _PATHS[name]:
        raise ConfigurationError(f'with "cloud": "{name}", write {_vendor_choices(name)}.')
    given = {"base_url": base_url, "region": settings.region or "", "project": settings.project or ""}
    _check_keys(name, given)
    cloud = Cloud(
        name=name,
        region=given["region"],
        project=given["project"],
        deployments=settings.deployments,
        credentials=settings.credentials,
    )
    url = base_url.rstrip("/") or _host(cloud)
    if "?" in url or "#" in url or "/openai/deployments" in url:
        raise ConfigurationError('"base_url" must have no query, and name no deployment. The host alone is enough.')
    return cloud, url if urlsplit(url).path else url + _PATHS[name][vendor]


def _check_keys(name: str, given: dict[str, str]) -> None:
    for key, example in _REQUIRED[name].items():
        if not re.fullmatch(_SHAPES.get(key, ".+"), given[key]):
            raise ConfigurationError(f'"cloud": "{name}" needs a "{key}", such as "{example}".')
    for key in _SHAPES:
        if given[key] and key not in _REQUIRED[name]:
            raise ConfigurationError(f'"cloud": "{name}" takes no "{key}". Leave it out.')


def _host(cloud: Cloud) -> str:
    if cloud.name == BEDROCK:
        return f"https://bedrock-runtime.{cloud.region}.amazonaws.com"
    if cloud.name == MANTLE:
        return f"https://bedrock-mantle.{cloud.region}.api.aws"
    return f"https://{_VERTEX_HOSTS.get(cloud.region, f'{cloud.region}-aiplatform')}.googleapis.com"


def _vendor_choices(name: str) -> str:
    return " or ".join(f'"vendor": "{vendor}"' for vendor in _PATHS[name])
