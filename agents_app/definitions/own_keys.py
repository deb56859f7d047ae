"""An account's own key for a provider, from `API_KEY_HOOK`. It is kept in memory only.

The hook is the host's code, so call nothing here under a lock.
"""

import logging
import traceback
from copy import copy
from dataclasses import replace

from django.db import InterfaceError, OperationalError

from .. import conf
from ..core.errors import HookFailed
from ..core.llm.clouds.settings import VERTEX
from ..core.llm.model import Model
from ..core.llm.providers import Provider

logger = logging.getLogger(__name__)

_HOOK = 'AGENTS["API_KEY_HOOK"]'
# Beside an account's key, these would still make the request the site's.
_SITE_HEADERS = {"authorization", "api-key", "x-api-key", "x-goog-api-key", "openai-organization", "openai-project"}


def provider_for(account: str, provider: Provider) -> Provider:
    """Return the provider with the account's own key, or unchanged if the account has none."""
    key = _ask(account, provider.name)
    if not key or key == provider.api_key:
        return provider
    conf.keep_secret(key)
    if provider.cloud and provider.cloud.name == VERTEX:
        raise HookFailed(f'{_HOOK} gave a key for "{provider.name}", but Vertex takes none. Return None for it.')
    headers = {name: value for name, value in provider.headers.items() if name.lower() not in _SITE_HEADERS}
    return replace(provider, api_key=key, account=account, headers=headers, ambient=False)


def model_for(account: str, model: Model) -> Model:
    """Like `provider_for`, for a model that was built in code. One with a host of its own is left as it is."""
    known = conf.providers().get(model.provider.name) if account else None
    if known is None or known.base_url != model.provider.base_url:
        return model
    if (provider := provider_for(account, model.provider)) is not model.provider:
        model = copy(model)  # All runs of the agent share the original.
        model.provider = provider
    return model


def _ask(account: str, provider: str) -> str:
    if not account:
        return ""
    try:
        hook = conf.hook(conf.config().api_key_hook)
        key = hook(account, provider) if hook else None
    except (InterfaceError, OperationalError):
        raise  # A worker waits for the database, and asks again.
    except Exception as error:
        # The message could hold a key that we have not seen, and so cannot mask.
        place = traceback.extract_tb(error.__traceback__)[-1]
        problem = f"raised {type(error).__name__}"
        logger.error("%s %s at %s:%s.", _HOOK, problem, place.filename, place.lineno)
    else:
        if key is None or isinstance(key, str):
            return (key or "").strip()
        problem = f"returned {type(key).__name__} in place of text or None"
    raise HookFailed(
        f'{_HOOK} {problem} for the account "{account}" and the provider "{provider}". '
        "The site's key was not used instead. Mend the hook, and try again."
    )
