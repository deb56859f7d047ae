"""The admin for webhooks and their deliveries."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html

from .. import access, conf, webhooks
from ..core.declared.connections import check_webhook_url
from ..core.errors import ConfigurationError
from ..core.secrets import reference
from ..models import Delivery, Webhook
from .base import ColumnWidgets, PagesAdmin, ReadOnly
from .forms import DefinitionForm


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
    list_display = ["name", "url", "agent", "on_finish", "on_wait", "is_active", "sent"]
    list_select_related = ["agent"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return super().has_add_permission(request) and request.user.has_perm(access.SEE_ALL)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_change_permission(request) and request.user.has_perm(access.SEE_ALL)

    @admin.display(description="Deliveries")
    def sent(self, hook: Webhook) -> str:
        url = reverse("admin:agents_app_delivery_changelist", query={"webhook__id__exact": hook.pk})
        return format_html('<a href="{}">Show</a>', url)


@admin.register(Delivery)
class DeliveryAdmin(ReadOnly, PagesAdmin):
    list_display = ["__str__", "webhook", "status", "attempts", "outcome", "due_at", "created_at"]
    list_filter = ["status", "webhook"]
    list_select_related = ["webhook"]
    fields = ["id", "webhook", "run", "event", "status", "attempts", "outcome", "due_at", "created_at", "body"]
    show_full_result_count = False
    actions = ["send_again"]

    def get_queryset(self, request: HttpRequest) -> Any:
        return Delivery.objects.filter(run__in=access.visible_runs(request.user)).defer("body")

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return access.can_view(request.user, Webhook)

    def has_resend_permission(self, request: HttpRequest) -> bool:
        return request.user.has_perm("agents_app.change_webhook")

    @admin.action(description="Send the selected deliveries again", permissions=["resend"])
    def send_again(self, request: HttpRequest, chosen: Any) -> None:
        self.message_user(request, f"To be sent again: {webhooks.send_again(chosen)}.")
