"""The admin for accounts' limits, with what is spent of each."""

from copy import copy
from decimal import Decimal
from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from django.utils.html import format_html

from ... import access
from ...core.errors import InvalidRequest
from ...display import values
from ...models import AccountLimit
from ...runtime.state import account_keys
from ...runtime.state.account_limits import alerts, standing
from ..base import ColumnWidgets, PagesAdmin
from ..forms import DefinitionForm

_AMOUNTS = ["max_cost", "max_tokens"]


class LimitForm(DefinitionForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.max_cost is not None:  # Show 50, and not 50.0000000000.
            self.initial["max_cost"] = Decimal(f"{self.instance.max_cost.normalize():f}")

    def check(self, row: AccountLimit) -> None:
        """The model's own validation covers the amounts."""

    def clean_account(self) -> str:
        try:
            return account_keys.read(self.cleaned_data["account"])
        except InvalidRequest as error:
            raise forms.ValidationError(error.message) from None


@admin.register(AccountLimit)
class AccountLimitAdmin(ColumnWidgets, PagesAdmin):
    """It shows every account's spend, so it also needs `view_run`."""

    form = LimitForm
    list_display = ["account", "period", "used", "cost", "tokens", "resets"]
    list_per_page = 50
    search_fields = ["account"]

    def has_module_permission(self, request: HttpRequest) -> bool:
        return super().has_module_permission(request) and request.user.has_perm(access.SEE_ALL)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_view_permission(request) and request.user.has_perm(access.SEE_ALL)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return super().has_add_permission(request) and request.user.has_perm(access.SEE_ALL)

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_change_permission(request) and request.user.has_perm(access.SEE_ALL)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_delete_permission(request) and request.user.has_perm(access.SEE_ALL)

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        page: Any = super().get_changelist_instance(request)
        for found in standing.of_limits(page.result_list):
            vars(found.limit)["standing"] = found
        return page

    def get_object(self, request: HttpRequest, object_id: str, from_field: Any = None) -> Any:
        if limit := super().get_object(request, object_id, from_field):
            _standing(limit)  # Before an invalid form writes its values onto the instance.
        return limit

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        spent = [("Spent so far", {"fields": ["used", "cost", "tokens", "resets"]})] if obj else []
        return [(None, {"fields": ["account", "period", *_AMOUNTS]}), *spent]

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        return ["account", "period", "used", "cost", "tokens", "resets"] if obj else []

    def save_model(self, request: HttpRequest, obj: AccountLimit, form: Any, change: bool) -> None:
        # Leave `alerted` alone, since a worker may have changed it.
        obj.save(update_fields=_AMOUNTS if change else None)
        alerts.after_change(obj.account)

    @admin.display(description="Used")
    def used(self, limit: AccountLimit) -> str:
        found = _standing(limit)
        words = "Used up" if found.is_spent else f"{found.percent()}%"
        return format_html('<progress max="100" value="{}" aria-hidden="true"></progress> {}', found.percent(), words)

    @admin.display(description="Cost", ordering="max_cost")
    def cost(self, limit: AccountLimit) -> str:
        found = _standing(limit)
        most = found.limit.max_cost
        return values.dollars(found.spent.cost) + ("" if most is None else f" of {values.dollars(most)}")

    @admin.display(description="Tokens", ordering="max_tokens")
    def tokens(self, limit: AccountLimit) -> str:
        found = _standing(limit)
        most = found.limit.max_tokens
        return f"{found.spent.tokens:,}" + ("" if most is None else f" of {most:,}")

    @admin.display(description="Starts again on")
    def resets(self, limit: AccountLimit) -> str:
        return _standing(limit).resets_on.isoformat()


def _standing(limit: Any) -> standing.Standing:
    """Read it once for all of a row's columns."""
    if not hasattr(limit, "standing"):
        [limit.standing] = standing.of_limits([copy(limit)])
    found: standing.Standing = limit.standing
    return found
