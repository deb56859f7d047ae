"""A code agent's saved variables, as opaque bytes that only its sandbox reads."""

import hmac

from django.conf import settings
from django.utils.crypto import salted_hmac

from ...core.sandbox.protocol import SandboxName, UnreadableState
from ...models import Run, SandboxState

_SIGNATURE_BYTES = 32


def save(run: Run, sandbox: SandboxName, state: bytes) -> None:
    values = {"sandbox": sandbox, "data": _signature(run, state) + state}
    if not SandboxState.objects.filter(run=run).update(**values):
        SandboxState.objects.create(run=run, **values)


def forget(run: Run) -> None:
    SandboxState.objects.filter(run=run).delete()


def read(run: Run, sandbox: SandboxName) -> bytes | None:
    stored = SandboxState.objects.filter(run=run).first()
    if stored is None:
        return None
    signature, state = bytes(stored.data[:_SIGNATURE_BYTES]), bytes(stored.data[_SIGNATURE_BYTES:])
    # A sandbox does not validate what it loads, so accept only state that we signed for this run.
    keys = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    is_ours = any(hmac.compare_digest(signature, _signature(run, state, key)) for key in keys)
    if stored.sandbox != sandbox or not is_ours:
        raise UnreadableState
    return state


def _signature(run: Run, state: bytes, key: str | bytes | None = None) -> bytes:
    return salted_hmac(f"agents_app.sandbox {run.pk}", state, key, algorithm="sha256").digest()
