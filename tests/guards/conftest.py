import pytest
from django.apps import apps

from agents_app.models import Attachment
from agents_app.runtime.infra import live

CARD = "4111 1111 1111 1111"


def copies_of(marker):
    """The tables and stored files that hold the marker."""
    models = apps.get_app_config("agents_app").get_models()
    found = [each.__name__ for each in models if each._meta.managed and marker in str(list(each.objects.values()))]
    return found + [row.name for row in Attachment.objects.all() if marker.encode() in contents(row)]


def contents(attachment):
    with attachment.file.open("rb") as file:
        return file.read()


def record(run):
    return [(each.guard, each.place, each.subject, each.action) for each in run.guard_actions.all()]


@pytest.fixture(autouse=True)
def _own_storage(settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path


@pytest.fixture
def streamed(monkeypatch):
    """Every piece of a reply that was published as it arrived."""
    pieces = []
    monkeypatch.setattr(live.local.channel, "write", lambda root, piece: pieces.append(piece))
    return pieces
