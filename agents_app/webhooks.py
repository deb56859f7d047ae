"""Sends the webhook messages in the outbox, signed as the Standard Webhooks specification says."""

import base64
import hmac
import random
import threading
import time
from datetime import timedelta
from functools import partial
from typing import Any

from django.db.models import QuerySet
from django.db.models.functions import Now

from . import conf
from .core.errors import ConfigurationError, Conflict, shorten
from .models import Delivery, Webhook
from .runtime.infra import background, own_connections
from .runtime.infra.db import release_connections

RETRY_SECONDS = (5, 30, 300, 1800, 2 * 3600, 5 * 3600, 10 * 3600, 24 * 3600)
TIMEOUT = 10
_SHORTEST_KEY = 24
_senders: dict[int | None, threading.Thread] = {}


def keys(secret: str) -> list[bytes]:
    """Decode the signing keys. A secret may hold several, separated by spaces, while a key is being rotated."""
    try:
        found = [base64.b64decode(each.removeprefix("whsec_"), validate=True) for each in secret.split()]
    except ValueError:
        found = []
    if min(map(len, found), default=0) < _SHORTEST_KEY:
        raise ConfigurationError(f"The secret must be whsec_ and at least {_SHORTEST_KEY} random bytes in base64.")
    return found


def check_sendable(delivery: Delivery) -> None:
    if delivery.webhook is None:
        raise Conflict("Its webhook has been deleted.")
    if not delivery.webhook.is_active:
        raise Conflict(f'The webhook "{delivery.webhook}" is switched off. Switch it on first.')


def send_again(deliveries: QuerySet[Delivery]) -> int:
    return deliveries.update(status=Delivery.Status.PENDING, due_at=Now(), attempts=0, outcome="")


def failing(deliveries: QuerySet[Delivery]) -> QuerySet[Delivery]:
    """Return the deliveries whose last attempt failed, and that will be tried again."""
    return deliveries.filter(due_at__isnull=False).exclude(outcome="")


def keep_sending() -> None:
    """Start a sender thread for each webhook with due messages.

    Each has its own, so that a slow receiver delays no other.
    """
    for hook_id in _due().order_by().values_list("webhook", flat=True).distinct():
        if not (hook_id in _senders and _senders[hook_id].is_alive()):
            _senders[hook_id] = background.spawn("webhook sender", partial(_send_as_worker, hook_id))


def _send_as_worker(hook_id: int) -> None:
    with own_connections.for_worker():
        send_due(webhook=hook_id)


def send_due(**only: Any) -> None:
    while delivery := _due().filter(**only).select_related("webhook").first():
        # Claim the message for a limited time, so that it is retried if this sender dies.
        claimed_until = Now() + timedelta(seconds=TIMEOUT + conf.config().lease_seconds)
        attempt = delivery.attempts + 1
        if _due().filter(pk=delivery.pk, attempts=delivery.attempts).update(attempts=attempt, due_at=claimed_until):
            release_connections()
            outcome = _attempt(delivery, attempt)
            Delivery.objects.filter(pk=delivery.pk, attempts=attempt).update(**outcome)


def _due() -> QuerySet[Delivery]:
    return Delivery.objects.filter(due_at__lte=Now()).order_by("due_at")


def _attempt(delivery: Delivery, attempt: int) -> dict[str, Any]:
    hook, gave_up = delivery.webhook, {"status": Delivery.Status.FAILED, "due_at": None}
    if hook is None or not hook.is_active:
        return {**gave_up, "outcome": "Not sent: the webhook is switched off or deleted."}
    try:
        status = _post(hook, delivery)
        outcome = f"HTTP {status}"
    except Exception as error:
        status, outcome = 0, shorten(conf.secrets().redact(f"{type(error).__name__}: {error}").replace("\0", ""), 500)
    if 200 <= status < 300:
        return {"status": Delivery.Status.DELIVERED, "due_at": None, "outcome": outcome}
    if status == 410:  # By the specification, 410 means that the receiver wants no more messages.
        Webhook.objects.filter(pk=hook.pk).update(is_active=False)
        return {**gave_up, "outcome": f"{outcome}, so the webhook was switched off."}
    if attempt > len(RETRY_SECONDS):
        return {**gave_up, "outcome": outcome}
    return {
        "due_at": Now() + timedelta(seconds=RETRY_SECONDS[attempt - 1] * random.uniform(0.8, 1)),
        "outcome": outcome,
    }


def _post(hook: Webhook, delivery: Delivery) -> int:
    import httpx2

    secrets, body, now = conf.secrets(), delivery.body.encode(), int(time.time())
    signed = f"{delivery.pk}.{now}.".encode() + body
    signatures = (base64.b64encode(hmac.digest(key, signed, "sha256")) for key in keys(secrets.resolve(hook.secret)))
    headers = {
        "content-type": "application/json",
        "webhook-id": str(delivery.pk),
        "webhook-timestamp": str(now),
        "webhook-signature": " ".join(f"v1,{each.decode()}" for each in signatures),
    }
    # Use a stream, so that the response's body is never downloaded.
    with httpx2.stream("POST", secrets.resolve(hook.url), content=body, headers=headers, timeout=TIMEOUT) as response:
        return response.status_code
