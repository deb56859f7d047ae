"""A host project with an admin site of its own, and without our pages."""

from django.contrib import admin
from django.urls import path

from agents_app.admin import RunsInline
from tests.shop.models import Order


class OrderAdmin(admin.ModelAdmin):
    inlines = [RunsInline]
    save_as = True

    def get_queryset(self, request):
        return Order.objects.exclude(status="paid")


site = admin.AdminSite(name="desk")
site.register(Order, OrderAdmin)
urlpatterns = [path("desk/", site.urls)]
