import django_stubs_ext
from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules

# Lets Django's classes take type parameters at run time, as in ModelAdmin[Run].
django_stubs_ext.monkeypatch()


class AgentsConfig(AppConfig):
    name = "agents_app"
    verbose_name = "Agents"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # Importing tasks here means that a host's Celery app need not discover them.
        from . import checks, logs, tasks  # noqa: F401
        from .erasure import deleted_users

        logs.install()
        deleted_users.install()
        autodiscover_modules("agents")
