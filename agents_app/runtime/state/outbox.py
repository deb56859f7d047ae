"""Stores a webhook message in the transaction of the change that it reports. `agents_app.webhooks` sends it."""

import json
from decimal import Decimal
from typing import Any

from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone

from ...core.jsonvalues import JSONObject
from ...models import Approval, Delivery, Run, Webhook
from .policy import policy_of
from .transaction import Tree

FINISHED, WAITING = "run.finished", "approval.requested"
LIMIT_ALERT, CASCADE_ALERT = "account.limit_alert", "cascade.stood_aside"


def add_run_finished(tree: Tree, run: Run) -> None:
    if run.parent_id is None:
        ending = {"output": run.output, "error": run.error and vars(run.error)}
        _add_deliveries(tree, run, Q(on_finish=True), FINISHED, ending)


def add_approval_requested(tree: Tree, approval: Approval) -> None:
    call = {"tool": approval.call.name, "arguments": approval.call.effective_arguments}
    about = {"id": str(approval.pk), "run": str(approval.run_id), "kind": approval.kind, **call}
    _add_deliveries(tree, tree.run(approval.run_id), Q(on_wait=True), WAITING, {"approval": about})


def add_limit_alert(details: dict[str, Any]) -> None:
    _add_alert(Q(on_limit=True), LIMIT_ALERT, details)


def add_cascade_alert(details: dict[str, Any]) -> None:
    _add_alert(Q(on_cascade=True) & (Q(agent=None) | Q(agent__name=details["agent"])), CASCADE_ALERT, details)


def _add_alert(wanted: Q, event: str, details: dict[str, Any]) -> None:
    message = {"type": event, "timestamp": timezone.now().isoformat(), "data": details}
    body = json.dumps(message, default=lambda value: float(value) if isinstance(value, Decimal) else str(value))
    hooks = Webhook.objects.filter(wanted, is_active=True)
    Delivery.objects.bulk_create(Delivery(webhook=hook, event=event, body=body, due_at=Now()) for hook in hooks)


def _add_deliveries(tree: Tree, run: Run, wanted: Q, event: str, details: JSONObject) -> None:
    if not (tree.has_webhooks and policy_of(run).notifies):
        return
    root = tree.root
    wanted &= Q(agent=None) | Q(agent__name=root.agent)
    if hooks := list(Webhook.objects.filter(wanted, is_active=True)):
        about = {"run": str(root.pk), "agent": root.agent, "thread": root.thread, "path": root.get_absolute_url()}
        status = root.status if event == FINISHED else Run.Status.WAITING
        customer = {"id": root.customer, "name": root.customer_name} if root.customer else None
        details = {"account": root.account or None, "customer": customer, **details}
        body = json.dumps(
            {"type": event, "timestamp": tree.now.isoformat(), "data": {**about, "status": status, **details}}
        )
        Delivery.objects.bulk_create(
            Delivery(webhook=hook, run=root, event=event, body=body, due_at=tree.now) for hook in hooks
        )
