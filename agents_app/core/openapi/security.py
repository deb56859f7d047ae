"""Turns an OpenAPI file's security schemes into a connection's `auth`, with every secret as a reference."""

import re
from dataclasses import dataclass, field
from urllib.parse import urljoin

from ..errors import ConfigurationError
from ..jsonvalues import JSONObject
from .shapes import Flow, Scheme

_TOKENS = ("bearer", "oauth2", "openIdConnect")


@dataclass
class Login:
    """The credentials for one of the ways to be let in."""

    auth: JSONObject = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    """What to put in each environment variable."""
    supplied: set[tuple[str, str]] = field(default_factory=set)
    """The place and lower-case name of each parameter that it fills."""

    def add(self, name: str, scheme: Scheme, api_name: str, base_url: str) -> None:
        stem = "AGENTS_SECRET_" + re.sub(r"[^A-Za-z0-9]+", "_", f"{api_name}_{name}").strip("_").upper()

        def secret(meaning: str, suffix: str = "") -> str:
            self.variables[stem + suffix] = meaning
            return f"${{{stem}{suffix}}}"

        kind = scheme.scheme.lower() if scheme.type == "http" else scheme.type
        flow = Flow.parse(scheme.flows.get("clientCredentials") or {})
        if kind == "apiKey" and scheme.name and scheme.place in ("header", "query", "cookie"):
            section, key = ("query_params" if scheme.place == "query" else "headers"), scheme.name
            meaning = f"the whole value of the {scheme.place} {'parameter ' if scheme.place == 'query' else ''}{key}"
            if scheme.place == "cookie":
                key, meaning = "Cookie", f"the cookie, written as {scheme.name}=VALUE"
            self.auth.setdefault("type", "api_key")
            self.auth.setdefault(section, {})[key] = secret(meaning)
            self.supplied.add((scheme.place, scheme.name.lower()))
        elif self.auth.get("type", "api_key") != "api_key":
            # One token can satisfy two schemes. Google's files list two OAuth flows like this.
            if self.auth["type"] == "basic" or kind not in _TOKENS:
                raise ConfigurationError("it needs two kinds of credentials that both use the Authorization header.")
        elif kind == "basic":
            user, password = secret("the user name", "_USERNAME"), secret("the password", "_PASSWORD")
            self.auth |= {"type": "basic", "username": user, "password": password}
        elif kind == "oauth2" and flow.token_url:
            self.auth |= {
                "type": "oauth2_client_credentials",
                "token_url": urljoin(f"{base_url}/", flow.token_url),
                "client_id": secret("the OAuth client's id", "_CLIENT_ID"),
                "client_secret": secret("the OAuth client's secret", "_CLIENT_SECRET"),
            }
        elif kind in _TOKENS:
            self.auth |= {"type": "bearer", "token": secret("an access token")}
        else:
            raise ConfigurationError(
                f'its security scheme "{name}" ({kind}) is not supported. Import it without credentials.'
            )
