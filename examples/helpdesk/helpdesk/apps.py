from django.apps import AppConfig


class HelpdeskConfig(AppConfig):
    name = "helpdesk"

    def ready(self) -> None:
        from agents_app import signals

        from . import tenants

        signals.limit_alert.connect(tenants.warn_of_limit)
