"""The shape of a connection: a database or an HTTP service that declared tools use. It holds no secrets."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import AfterValidator, Field, model_validator

from ..secrets import reference
from ..validation import Checked, Seconds, Text

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


def _secret(value: str) -> str:
    if reference(value) is None:
        raise ValueError("secrets are never stored: write ${AGENTS_SECRET_NAME} and set that variable")
    return value


def _http_url(value: str) -> str:
    if reference(value) is None:
        parts = urlsplit(value)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
            raise ValueError("must be an http:// or https:// address without a query")
        if parts.password:
            _secret(value)
    return value


def _database_url(value: str) -> str:
    if reference(value) is None:
        parts = urlsplit(value)
        if parts.scheme not in ("postgres", "postgresql"):
            raise ValueError("must start with postgresql://")
        if parts.password or "password" in parse_qs(parts.query):
            _secret(value)
    return value


def _header_name(value: str) -> str:
    if not _HEADER_NAME.fullmatch(value):
        raise ValueError("is not a valid header name")
    return value


Secret = Annotated[str, AfterValidator(_secret)]
HttpUrl = Annotated[Text, AfterValidator(_http_url)]
HeaderName = Annotated[str, AfterValidator(_header_name)]


class Database(Checked):
    type: Literal["sqlite", "postgres"]
    file_path: Text = ""
    url: Annotated[Text, AfterValidator(_database_url)] | None = None
    query_timeout_ms: Annotated[int, Field(gt=0, le=3_600_000)] = 30_000
    max_rows: Annotated[int, Field(gt=0, le=1_000_000)] = 1000

    @model_validator(mode="after")
    def _has_location(self) -> Self:
        key = "file_path" if self.type == "sqlite" else "url"
        if not getattr(self, key):
            raise ValueError(f'a {self.type} database needs "{key}"')
        return self


class Auth(Checked):
    type: Literal["none", "bearer", "basic", "api_key"] = "none"
    required: bool = True
    token: Secret | None = None
    username: Text | None = None
    password: Secret | None = None
    headers: dict[HeaderName, Secret] = {}
    query_params: dict[Text, Secret] = {}

    @model_validator(mode="after")
    def _has_its_keys(self) -> Self:
        wanted = {"bearer": {"token"}, "basic": {"username", "password"}, "api_key": {"headers", "query_params"}}
        keys = wanted.get(self.type, set())
        given = {key for key in set().union(*wanted.values()) if getattr(self, key)}
        if given - keys or (not given if self.type == "api_key" else given != keys):
            joiner = " or " if self.type == "api_key" else " and "
            raise ValueError(f'type "{self.type}" takes {joiner.join(sorted(keys)) or "no credentials"}')
        return self

    @property
    def values(self) -> list[str]:
        named = (self.token, self.username, self.password, *self.headers.values(), *self.query_params.values())
        return [value for value in named if value]


class HttpSettings(Checked):
    timeout_seconds: Seconds = 30
    retries: Annotated[int, Field(ge=0, le=10)] = 3
    retry_backoff_ms: Annotated[int, Field(ge=0, le=60_000)] = 1000
    user_agent: Text = "django-agents-app"
    default_headers: dict[HeaderName, Text] = {}


class Service(Checked):
    base_url: HttpUrl
    auth: Auth = Field(default_factory=Auth)
    http: HttpSettings = Field(default_factory=HttpSettings)
