"""The customers' chat, on the list of tickets and on each ticket's page."""

from typing import Any

from django.core.exceptions import PermissionDenied
from django.shortcuts import get_object_or_404
from django.utils.functional import cached_property

from agents_app.chat import ChatView

from .models import Organisation, Ticket
from .tenants import organisation_of


class HelpChat(ChatView):
    agent = "assistant"

    @cached_property
    def organisation(self) -> Organisation:
        if not (found := organisation_of(self.request.user)):
            raise PermissionDenied
        return found

    def get_account(self) -> str:
        return self.organisation.account

    def get_context(self) -> dict[str, Any]:
        return {"org": self.organisation.pk, "org_name": self.organisation.name}

    def get_about(self) -> Ticket | None:
        if "pk" not in self.kwargs:
            return None
        return get_object_or_404(Ticket, pk=self.kwargs["pk"], customer=self.request.user)
