"""The shape of a connection: a database, an HTTP service or an MCP server that declared tools use."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self, get_args
from urllib.parse import parse_qs, urlsplit

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from ..errors import ConfigurationError, suggest
from ..secrets import reference
from ..validation import Checked, Seconds, Text

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
SECRET_NAME = re.compile(r"authorization|cookie|api.?key|_key|token|secret|password", re.IGNORECASE)
LOCATION_KEYS = {"sqlite": "file_path", "postgres": "url", "mysql": "url", "django": "alias", "athena": "workgroup"}
LOCATION_KEYS["sql_connector"] = "connector"
_SCHEMES = {"postgres": ("postgresql", "postgres"), "mysql": ("mysql", "mariadb")}
_CREDENTIALS = {
    "bearer": {"token"},
    "basic": {"username", "password"},
    "oauth2_client_credentials": {"token_url", "client_id", "client_secret"},
}


def _secret(value: str, info: ValidationInfo) -> str:
    if reference(value) is None and not (info.context or {}).get("literal_secrets"):
        raise ValueError("secrets are never stored: write ${AGENTS_SECRET_NAME} and set that variable")
    return value


def _url(value: str, info: ValidationInfo) -> str:
    if reference(value) is None and ((parts := urlsplit(value)).password or "password" in parse_qs(parts.query)):
        _secret(value, info)
    return value


def _http(value: str) -> str:
    if reference(value) is None:
        parts = urlsplit(value)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.fragment:
            raise ValueError("must be an http:// or https:// address without a query")
    return value


def _token_url(value: str) -> str:
    _http(value.partition("?")[0])
    return value


def check_webhook_url(url: str) -> None:
    """Raise ConfigurationError unless this is a valid webhook URL. Unlike a base URL, it may have a query."""
    try:
        parts = urlsplit(url)
        valid = reference(url) or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0)
    except ValueError as error:
        raise ConfigurationError(f"The URL is not valid: {error}.") from None
    if not valid or parts.password or not url.isprintable():
        raise ConfigurationError("The URL must be an http:// or https:// address without a password.")


def check_header_name(value: str) -> str:
    if not _HEADER_NAME.fullmatch(value):
        raise ValueError("is not a valid header name")
    return value


def _maybe_reference(value: str) -> str:
    reference(value)
    return value


def _no_literal_credentials(values: dict[str, str], info: ValidationInfo) -> dict[str, str]:
    return {name: _secret(value, info) if SECRET_NAME.search(name) else value for name, value in values.items()}


def _connector(value: Any) -> Any:
    if not (isinstance(value, str) or callable(getattr(value, "execute", None))) or isinstance(value, type):
        raise ValueError('must be a name in AGENTS["CONNECTORS"], or an instance with an execute() method')
    return value


Secret = Annotated[str, AfterValidator(_secret)]
Value = Annotated[Text, AfterValidator(_maybe_reference)]
Url = Annotated[Text, AfterValidator(_url)]
HttpUrl = Annotated[Url, AfterValidator(_http)]
HeaderName = Annotated[str, AfterValidator(check_header_name)]
Headers = Annotated[dict[HeaderName, Value], AfterValidator(_no_literal_credentials)]
Connector = Annotated[Any, AfterValidator(_connector)]
"""A name in settings. Only `synthesize_from_config`, which stores nothing, can pass the connector itself."""


class _Connection(Checked):
    spec_key: ClassVar[str]
    """The field of `ToolSpec` that holds a connection of this type."""
    noun: ClassVar[str]
    """Completes "it needs ... connection"."""
    missing_from_file: ClassVar[str]
    """The error for a file's tool that needs such a connection, names none, and finds no default."""


class Database(_Connection):
    spec_key, noun = "database", "a database"
    missing_from_file = "the file has no [database] section for it to use."

    type: Literal["sqlite", "postgres", "mysql", "django", "athena", "sql_connector"]
    file_path: Text = ""
    url: Url | None = None
    alias: Text = ""
    workgroup: Text = ""
    connector: Connector = None
    query_timeout_ms: Annotated[int, Field(gt=0, le=3_600_000)] = 30_000
    max_rows: Annotated[int, Field(gt=0, le=1_000_000)] = 1000

    @model_validator(mode="after")
    def _has_location(self) -> Self:
        if not (location := getattr(self, LOCATION_KEYS[self.type])):
            raise ValueError(f'a {self.type} database needs "{LOCATION_KEYS[self.type]}"')
        if self.connector and self.type != "sql_connector":
            raise ValueError('"connector" needs type = "sql_connector"')
        if self.type in _SCHEMES and not reference(location) and urlsplit(location).scheme not in _SCHEMES[self.type]:
            raise ValueError(f"the url must start with {_SCHEMES[self.type][0]}://")
        return self


class Auth(Checked):
    type: Literal["none", "bearer", "basic", "api_key", "oauth2_client_credentials", "oauth_passthrough"] = "none"
    required: bool = True
    token: Secret | None = None
    username: Value | None = None
    password: Secret | None = None
    headers: dict[HeaderName, Secret] = {}
    query_params: dict[Text, Secret] = {}
    token_url: Annotated[Url, AfterValidator(_token_url)] | None = None
    client_id: Value | None = None
    client_secret: Secret | None = None
    scopes: list[Text] = []
    audience: Value | None = None
    token_params: Annotated[dict[Text, Value], AfterValidator(_no_literal_credentials)] = {}
    client_auth: Literal["either", "body", "basic"] = "either"
    target_header: HeaderName = "Authorization"

    @field_validator("type", mode="before")
    @classmethod
    def _one_spelling(cls, value: Any) -> Any:
        return value.replace("o_auth", "oauth") if isinstance(value, str) else value

    @model_validator(mode="after")
    def _has_its_keys(self) -> Self:
        keys = _CREDENTIALS.get(self.type, set())
        given = {key for key in set().union(*_CREDENTIALS.values()) if getattr(self, key)}
        has_api_keys = bool(self.headers or self.query_params)  # These may go with any other credentials.
        if self.type == "api_key" and (given or not has_api_keys):
            raise ValueError('type "api_key" takes headers or query_params')
        if given != keys or (self.type == "none" and has_api_keys):
            raise ValueError(f'type "{self.type}" takes {" and ".join(sorted(keys)) or "no credentials"}')
        if not self.token_url and (self.audience or self.token_params or self.client_auth != "either"):
            raise ValueError('audience, token_params and client_auth need type = "oauth2_client_credentials"')
        return self

    @property
    def needed(self) -> list[str]:
        """The credentials that must be set before any request can be sent."""
        named = (self.token, self.username, self.password, self.client_id, self.client_secret)
        tables = (*self.headers.values(), *self.query_params.values(), *self.token_params.values())
        return [value for value in (*named, self.audience, *tables) if value and self.required]


class HttpSettings(Checked):
    timeout_seconds: Seconds = 30
    retries: Annotated[int, Field(ge=0, le=10)] = 3
    retry_backoff_ms: Annotated[int, Field(ge=0, le=60_000)] = 1000
    user_agent: Text = "django-agents-app"
    default_headers: Headers = {}


class Service(_Connection):
    spec_key, noun = "service", "an HTTP"
    missing_from_file = "the file has no [backend] section for it to use."

    base_url: HttpUrl = ""
    connector: Connector = None
    auth: Auth = Field(default_factory=Auth)
    http: HttpSettings = Field(default_factory=HttpSettings)

    @model_validator(mode="after")
    def _has_one_location(self) -> Self:
        if not (self.base_url or self.connector):
            raise ValueError("base_url: is required")
        if self.connector and (self.base_url or self.auth.type != "none"):
            raise ValueError('a "connector" has its own address and credentials. Remove "base_url" and "auth"')
        return self


class MCPServer(_Connection):
    spec_key, noun = "mcp", "an MCP"
    missing_from_file = 'set "connection" to the name of an MCP server in [[connections]].'

    url: HttpUrl | None = None
    auth: Auth = Field(default_factory=Auth)
    stdio: Text = ""
    """A key of AGENTS["MCP_SERVERS"]. A definition never holds the command, or admin users could run any program."""

    @model_validator(mode="after")
    def _has_one_location(self) -> Self:
        if bool(self.url) == bool(self.stdio):
            raise ValueError('give either "url" or "stdio"')
        return self


AnyConnection = Database | Service | MCPServer
SPEC_KEYS = tuple(each.spec_key for each in get_args(AnyConnection))
ALL_LOCATION_KEYS = {
    **LOCATION_KEYS,
    "http": "base_url",
    "http_connector": "connector",
    "mcp": "url",
    "mcp_stdio": "stdio",
}


def parse_connection(kind: str, location: str, settings: Any) -> AnyConnection:
    """Build a connection from the three fields that a row or a [[connections]] entry holds."""
    if kind not in ALL_LOCATION_KEYS:
        raise ConfigurationError(f'unknown kind "{kind}". {suggest(kind, ALL_LOCATION_KEYS)}')
    if not isinstance(settings, dict):
        raise ConfigurationError("settings must be a JSON object.")
    values = {**settings, ALL_LOCATION_KEYS[kind]: location}
    if kind in LOCATION_KEYS:
        return Database.parse({**values, "type": kind})
    return Service.parse(values) if kind.startswith("http") else MCPServer.parse(values)


def connection_entry(config: AnyConnection) -> dict[str, Any]:
    settings = config.to_dict()
    if isinstance(config, Service):
        kind = "http_connector" if config.connector else "http"
    else:
        kind = settings.pop("type", "mcp_stdio" if "stdio" in settings else "mcp")
    return {"kind": kind, "location": settings.pop(ALL_LOCATION_KEYS[kind]), "settings": settings}
