"""The admin for webhooks and their deliveries."""

from typing import Any

from django.contrib import admin
from django.db.models import Exists, OuterRef, Q, Subquery
from django.http import HttpRequest, HttpResponse
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.utils.html import format_html

from .. import access, conf, webhooks
from ..core.declared.connections import check_webhook_url
from ..core.errors import ConfigurationError
from ..core.secrets import reference
from ..models import Delivery, Webhook
from .base import ColumnWidgets, PagesAdmin, ReadOnly
from .bulk import BulkAction
from .forms import DefinitionForm
from .runs import short_time


class WebhookForm(DefinitionForm):
    def check(self, row: Webhook) -> None:
        check_webhook_url(row.url)
        conf.secrets().resolve(row.url, required=False)
        if reference(row.secret) is None:
            raise ConfigurationError("Secrets are never stored: write ${AGENTS_SECRET_NAME} and set that variable.")
        if value := conf.secrets().resolve(row.secret, required=False):
            webhooks.keys(value)
        else:
            self.warnings = [f"{reference(row.secret)} is not set here. Nothing is sent until the workers have it."]


@admin.register(Webhook)
class WebhookAdmin(ColumnWidgets, PagesAdmin):
    """A webhook receives everyone's runs, so adding or changing one also needs `view_run`."""

    form = WebhookForm
    list_display = ["name", "url", "agent", "on_finish", "on_wait", "on_cascade", "is_active", "sent"]
    list_select_related = ["agent"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return super().has_add_permission(request) and request.user.has_perm(access.SEE_ALL)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_change_permission(request) and request.user.has_perm(access.SEE_ALL)

    def get_queryset(self, request: HttpRequest) -> Any:
        own = Delivery.objects.filter(webhook=OuterRef("pk"))
        latest = Subquery(own.values("status")[:1])
        return super().get_queryset(request).annotate(is_retrying=Exists(webhooks.failing(own)), latest=latest)

    @admin.display(description="Deliveries")
    def sent(self, hook: Any) -> str:
        is_failing = hook.is_retrying or hook.latest == Delivery.Status.FAILED
        query = {"webhook__id__exact": hook.pk, **({"failing": "any"} if is_failing else {})}
        url = reverse("admin:agents_app_delivery_changelist", query=query)
        return format_html('<a href="{}">{}</a>', url, "Some are failing" if is_failing else "Show")


class _Failing(admin.SimpleListFilter):
    title, parameter_name = "failure", "failing"

    def lookups(self, request: HttpRequest, model_admin: Any) -> Any:
        return [("retrying", "Failing, and being retried"), ("any", "Failing or given up")]

    def queryset(self, request: HttpRequest, queryset: Any) -> Any:
        retrying = webhooks.failing(queryset)
        found = {"retrying": retrying, "any": retrying | queryset.filter(status=Delivery.Status.FAILED)}
        return found.get(self.value() or "", queryset)


def _send_again(user: Any, delivery: Delivery) -> None:
    webhooks.send_again(Delivery.objects.filter(pk=delivery.pk))


_SEND_AGAIN = BulkAction(
    name="send_again",
    verb="Send",
    done="Queued to be sent again",
    consequence="Each message goes out again with the same webhook-id, even if its receiver has had it.",
    check=lambda user, delivery: webhooks.check_sendable(delivery),
    act=_send_again,
    describe=lambda delivery: f"to {delivery.webhook}. {delivery.outcome}",
)


@admin.register(Delivery)
class DeliveryAdmin(ReadOnly, PagesAdmin):
    class Media:
        css = {"all": ["agents_app/admin_lists.css"]}

    list_display = ["__str__", "webhook", "state", "outcome", "times"]
    list_filter = [_Failing, "status", "webhook"]
    fields = ["id", "webhook", "run_link", "event", "status", "attempts", "outcome", "due_at", "created_at", "body"]
    show_full_result_count = False
    actions = ["send_again"]

    def get_queryset(self, request: HttpRequest) -> Any:
        visible = Q(run__in=access.visible_runs(request.user))
        if request.user.has_perm(access.SEE_ALL):
            visible = Q()  # An alert about an account's limit has no run.
        return Delivery.objects.filter(visible).select_related("webhook").defer("body")

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.can_view(request.user, Webhook)

    def has_resend_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("agents_app.change_webhook")

    @admin.action(description="Send the selected deliveries again", permissions=["resend"])
    def send_again(self, request: HttpRequest, chosen: Any) -> HttpResponse | None:
        return _SEND_AGAIN(self, request, chosen)

    @admin.display(description="Run")
    def run_link(self, delivery: Delivery) -> str:
        if delivery.run is None:
            return self.get_empty_value_display()
        url = delivery.run.get_absolute_url()
        return format_html('<a href="{}">{}</a>', url, delivery.run) if url else str(delivery.run)

    @admin.display(description="Created", ordering="created_at")
    def times(self, delivery: Delivery) -> str:
        due = delivery.due_at and f"next try {short_time(delivery.due_at)}"
        return format_html("{} <span>{}</span>", short_time(delivery.created_at), due or "")

    @admin.display(description="Status", ordering="status")
    def state(self, delivery: Delivery) -> str:
        status = "Retrying" if delivery.due_at and delivery.outcome else delivery.get_status_display()
        return format_html("{} <span>{} attempt{}</span>", status, delivery.attempts, pluralize(delivery.attempts))
