"""Turns an OpenAPI file's security schemes into a connection's `auth`, with every secret as a reference."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import urljoin

from ..declared.connections import Auth
from ..errors import ConfigurationError, shorten
from ..jsonvalues import JSONObject
from .reading import followed
from .shapes import Flow, Operation, Parameter, Requirement, Root, Scheme

_TOKENS = ("bearer", "oauth2", "openIdConnect")
_KEY = r"(api.?key|subscription.key|(access|api|auth).?token)"
# In a query, a longer name such as "target_api_key" is more likely what the operation acts on.
_CREDENTIAL = {"header": re.compile(rf"authorization|.*{_KEY}", re.I), "query": re.compile(rf"h?{_KEY}", re.I)}
Schemes = tuple[str, ...]
"""The names of the schemes that together let a request in."""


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
            if key.lower() == "authorization" and scheme.description:  # It usually names a prefix.
                meaning += f" ({shorten(scheme.description)})"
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
                "token_url": (url := urljoin(f"{base_url}/", flow.token_url)),
                "client_id": secret("the OAuth client's id", "_CLIENT_ID"),
                "client_secret": secret(f"the OAuth client's secret, which is sent to {url}", "_CLIENT_SECRET"),
            }
        elif kind in _TOKENS:
            self.auth |= {"type": "bearer", "token": secret("an access token")}
        else:
            raise ConfigurationError(
                f'its security scheme "{name}" ({kind}) is not supported. Import it without credentials.'
            )


class Logins:
    """Chooses the credentials of each operation, so that as many as possible share one connection."""

    def __init__(self, document: JSONObject, root: Root, api_name: str, base_url: str) -> None:
        self.document, self.root, self.api_name, self.base_url = document, root, api_name, base_url
        self._schemes = dict(root.components.security_schemes)
        self._popularity: Counter[Schemes] = Counter()

    def count(self, operation: Operation) -> None:
        """Call this for every operation before choosing for any."""
        with suppress(ValueError):
            self._popularity.update(list(self._supported(self._requirements(operation))))

    def choose(self, operation: Operation) -> tuple[Schemes, list[str] | None]:
        """Return the schemes and their scopes. Those are None if the operation also works without a login.

        An open operation gets the usual schemes too, since files often call one open by mistake.
        """
        supported = self._supported(requirements := self._requirements(operation))
        stated = self.root.components.security_schemes
        usable = supported or [each for each in self._popularity if all(name in stated for name in each)]
        schemes = next((each for each in self._by_preference() if each in usable), ())
        return schemes, supported[schemes] if supported and all(requirements) else None

    def is_usual(self, schemes: Schemes) -> bool:
        return schemes == next(iter(self._by_preference()), ())

    def login(self, schemes: Schemes) -> Login:
        login = Login()
        for name in schemes:
            if name not in self._schemes:
                raise ConfigurationError(f'its security scheme "{name}" is not defined. Import it without credentials.')
            scheme = Scheme.parse(followed(self.document, self._schemes[name]), f'the security scheme "{name}"')
            login.add(name, scheme, self.api_name, self.base_url)
        Auth.parse(login.auth, "its credentials")
        return login

    def _requirements(self, operation: Operation) -> list[Requirement]:
        if stated := self.root.security if operation.security is None else operation.security:
            return stated
        # Some files declare their key as a plain parameter. It must not have to pass through a model.
        keys: list[Parameter] = [
            each
            for each in operation.parameters
            if each.place in _CREDENTIAL and _CREDENTIAL[each.place].fullmatch(each.name)
            if each.required or f"{each.place} {each.name}" in self._schemes
        ]
        for each in keys:
            self._schemes[f"{each.place} {each.name}"] = {"type": "apiKey", "in": each.place, "name": each.name}
        return [{f"{each.place} {each.name}": [] for each in keys}] if keys else []

    def _supported(self, requirements: list[Requirement]) -> dict[Schemes, list[str]]:
        """Return the scopes of each supported way to log in. Raise if a login is needed and none is supported."""
        found, problem = {}, None
        for requirement in filter(None, requirements):
            try:
                self.login(schemes := tuple(sorted(requirement)))
                found[schemes] = [scope for scopes in requirement.values() for scope in scopes or ()]
            except ValueError as error:
                problem = error
        if problem and not found and all(requirements):
            raise problem
        return found

    def _by_preference(self) -> list[Schemes]:
        def uses_cookie(schemes: Schemes) -> bool:  # That is nearly always a browser's session.
            return any(place == "cookie" for place, _ in self.login(schemes).supplied)

        return sorted(self._popularity, key=lambda each: (uses_cookie(each), -self._popularity[each]))
