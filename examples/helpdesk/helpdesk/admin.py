from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from agents_app.admin import RunsInline

from .models import Ticket
from .tenants import organisation_of


@admin.register(Ticket)
class TicketAdmin(admin.ModelAdmin[Ticket]):
    list_display = ["__str__", "organisation", "customer", "team", "urgent"]
    inlines = [RunsInline]
    view_on_site = False

    def get_queryset(self, request: HttpRequest) -> QuerySet[Ticket]:
        tickets = super().get_queryset(request)
        return tickets if request.user.is_superuser else tickets.filter(organisation=organisation_of(request.user))
