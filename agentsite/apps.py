from django.apps import AppConfig

from . import tracing


class SiteConfig(AppConfig):
    name = "agentsite"

    def ready(self) -> None:
        tracing.set_up()
