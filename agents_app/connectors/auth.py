"""The credentials of an HTTP service, read when a call needs them."""

import base64
import re
import time
from dataclasses import dataclass, field
from urllib.parse import quote_plus, urlencode

import httpx2

from .. import conf
from ..core.declared.connections import Auth, Service
from ..core.errors import ConfigurationError, ToolError
from ..core.tools.tool import ToolContext

# Renew a token this many seconds early, so that it does not expire during a request.
_MARGIN_SECONDS = 30
_tokens: dict[tuple[str, ...], tuple[str, float]] = {}


@dataclass(frozen=True)
class Credentials:
    headers: dict[str, str] = field(default_factory=dict)
    query: dict[str, str] = field(default_factory=dict)

    @property
    def secrets(self) -> list[str]:
        return [value.rpartition(" ")[2] for value in (*self.headers.values(), *self.query.values())]


def credentials(service: Service, context: ToolContext, *, renew: bool = False) -> Credentials:
    auth = service.auth
    headers = {name: _read(auth, value) for name, value in auth.headers.items()}
    if token := _read(auth, auth.token):
        headers["Authorization"] = token if token.startswith(("Bearer ", "Token ")) else f"Bearer {token}"
    if password := _read(auth, auth.password):
        headers["Authorization"] = _basic(_read(auth, auth.username), password)
    if secret := _read(auth, auth.client_secret):
        headers["Authorization"] = f"Bearer {_client_token(auth, secret, context, renew)}"
    if auth.type == "oauth_passthrough":
        headers[auth.target_header] = _users_token(service, context)
    for name, value in headers.items():
        check_header(name, value)
    query = {name: _read(auth, value) for name, value in auth.query_params.items()}
    return Credentials({k: v for k, v in headers.items() if v}, {k: v for k, v in query.items() if v})


def check_header(name: str, value: str) -> None:
    if not (value.isascii() and value.isprintable()):
        raise ConfigurationError(f"The value of the header {name} holds characters that a header cannot.")


def _read(auth: Auth, value: str | None) -> str:
    return conf.secrets().resolve(value, required=auth.required) if value else ""


def _basic(username: str, password: str) -> str:
    return f"Basic {base64.b64encode(f'{username}:{password}'.encode()).decode()}"


def _client_token(auth: Auth, secret: str, context: ToolContext, renew: bool) -> str:
    client = {"client_id": _read(auth, auth.client_id), "client_secret": secret}
    form = {"grant_type": "client_credentials", "scope": " ".join(auth.scopes), "audience": _read(auth, auth.audience)}
    form |= {name: _read(auth, value) for name, value in auth.token_params.items()}
    form = {name: value for name, value in form.items() if value}
    url = _read(auth, auth.token_url)
    key = (url, *client.values(), urlencode(form))
    token, expires = _tokens.get(key, ("", 0))
    if renew or time.monotonic() >= expires:
        try:
            issued = _ask_for_token(url, form, client, auth.client_auth, context).json()
            token, lifetime = str(issued["access_token"]), float(issued.get("expires_in") or 3600)
        except (httpx2.HTTPError, ValueError, KeyError, TypeError) as error:
            raise ToolError(f"No OAuth token was issued ({type(error).__name__}).") from None
        _tokens[key] = token, time.monotonic() + lifetime - min(_MARGIN_SECONDS, lifetime / 2)
    return token


def _ask_for_token(
    url: str, form: dict[str, str], client: dict[str, str], client_auth: str, context: ToolContext
) -> httpx2.Response:
    """Servers take the client's credentials in the form or as HTTP Basic, and an OpenAPI file cannot say which."""
    for way in ("body", "basic") if client_auth == "either" else (client_auth,):
        # RFC 6749, section 2.3.1, has both parts form-encoded first.
        basic = {"Authorization": _basic(*map(quote_plus, client.values()))} if way == "basic" else {}
        response = httpx2.post(
            url,
            data=form if basic else {**form, **client},
            headers={"Accept": "application/json", **basic},
            timeout=min(context.seconds_left, 30),
        )
        if response.status_code not in (400, 401, 403):
            break
    if not response.is_success:
        # Only the error's code is passed on. Its description may quote the credentials.
        code = re.search(r'"error"\s*:\s*"([a-z_]{1,40})"', response.text)
        detail = f" ({code[1]})" if code else ""
        raise ToolError(f"No OAuth token was issued: the token server answered HTTP {response.status_code}{detail}.")
    return response


def _users_token(service: Service, context: ToolContext) -> str:
    hook = conf.config().oauth_token_hook
    if hook is None and service.auth.required:
        raise ConfigurationError('oauth_passthrough needs AGENTS["OAUTH_TOKEN_HOOK"], which finds a user\'s token.')
    ask = conf.hook(hook)
    # Tell the hook which URL will get the token, so that it can refuse. Anyone who edits the connection can change that
    # URL.
    token = ask(context.user, conf.secrets().resolve(service.base_url)) if ask and context.user else None
    if not token and service.auth.required:
        raise ToolError("This tool acts for the run's user, and there is no token for them.")
    return "" if not token else token if token.startswith(("Bearer ", "Basic ")) else f"Bearer {token}"
