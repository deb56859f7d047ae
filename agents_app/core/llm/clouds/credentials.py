"""Keeps a cloud's credentials for each process, and refreshes them within a request's deadline."""

import os
import re
import threading
from collections import deque
from concurrent.futures import Future, wait

from ..types import ModelError
from .libraries import LIBRARIES, Grant, Library
from .settings import Cloud

# A library's own message can quote a key or a token, so only a code like these is passed on.
_REFUSAL_CODE = re.compile(
    r"\b(AADSTS\d{5,7}|invalid_(grant|client)|access_denied|unauthorized_client"
    r"|AccessDenied|ExpiredToken|InvalidClientTokenId|InvalidIdentityToken|SignatureDoesNotMatch)"
)
# The setting is wrong, such as a function that returns something other than credentials.
_MISTAKES = (AttributeError, TypeError, ImportError, FileNotFoundError)


class _Login:
    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud
        self._library: Library | None = None
        self._lock = threading.Lock()
        self._fetch: Future[Grant] | None = None

    def fetch(self) -> Future[Grant]:
        """Start a fetch, or join the one under way. It has a thread, because the libraries take no deadline."""
        with self._lock:
            if self._fetch is None or self._fetch.done():
                self._fetch = Future()
                threading.Thread(target=self._run, args=(self._fetch,), name="agents-login", daemon=True).start()
            return self._fetch

    def _run(self, fetch: Future[Grant]) -> None:
        try:
            library = self._library or LIBRARIES[self.cloud.name](self.cloud)
            grant = library.grant()
            self._library = library  # Until credentials have worked once, look for them again each time.
            if grant.secrets not in _recent_secrets.copy():
                _recent_secrets.append(grant.secrets)
            fetch.set_result(grant)
        except Exception as error:
            fetch.set_exception(error)


_logins: dict[tuple[object, ...], _Login] = {}
_recent_secrets: deque[tuple[str, ...]] = deque(maxlen=32)


def grant_for(cloud: Cloud, seconds: float) -> Grant:
    """Return credentials that are valid now, or raise ModelError."""
    library = LIBRARIES[cloud.name]
    fetch = _logins.setdefault(_key(cloud), _Login(cloud)).fetch()
    if not wait([fetch], seconds).done:
        forget(cloud)  # Otherwise every later request would wait for the same fetch.
        message = f"The {library.identity} credentials did not arrive in time."
        raise ModelError(message, kind="timeout", retryable=True, code="model_timeout")
    if (error := fetch.exception()) is None:
        return fetch.result()
    # Retry what is not known to be final. A needless retry costs seconds, and a missed one costs the run.
    final = isinstance(error, _MISTAKES) or library.is_final(error)
    if final:
        forget(cloud)
    code = _REFUSAL_CODE.search(str(error))
    cause = type(error).__name__ + (f", {code[0]}" if code else "")
    advice = 'Check the provider\'s "credentials".' if cloud.credentials else library.advice
    raise ModelError(
        f"Could not get {library.identity} credentials ({cause}). {advice}",
        kind="connection",
        code="authentication",
        retryable=not final,
    )


def forget(cloud: Cloud) -> None:
    """Make the next request look for credentials again, so that replaced ones need no restart."""
    _logins.pop(_key(cloud), None)


def secrets_of(cloud: Cloud) -> list[str]:
    """Return the secrets in the library's variables, and the tokens that this process got lately."""
    variables = [os.environ.get(name, "") for name in LIBRARIES[cloud.name].secret_variables]
    return [*variables, *(secret for secrets in _recent_secrets.copy() for secret in secrets)]


def _key(cloud: Cloud) -> tuple[object, ...]:
    # The pid keeps a forked worker off its parent's sockets and locks.
    return cloud.name, cloud.region, cloud.credentials, os.getpid()
