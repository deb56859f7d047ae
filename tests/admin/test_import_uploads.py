"""The import page carries an uploaded file from its preview to the import."""

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from agents_app.models import AgentDefinition
from tests.support.forms import text_of

pytestmark = pytest.mark.django_db(transaction=True)

IMPORT = "/admin/agents_app/agentdefinition/import/"


def upload(name):
    return SimpleUploadedFile("a.toml", f'[[agents]]\nname = "{name}"\ndescription = "{"x" * 3000}"'.encode())


def test_an_upload_replaces_the_text_of_an_earlier_one_but_not_text_that_was_typed(llm, admin_client):
    typed = '[[agents]]\nname = "typed"'
    page = admin_client.post(IMPORT, {"file": upload("a"), "text": typed, "save": "1"})
    assert ("not both" in text_of(page), page.context["form"]["text"].value()) == (True, typed)
    shown = admin_client.post(IMPORT, {"file": upload("a")}).context["form"].initial
    other = {**shown, "text": shown["text"].replace("\n", "\r\n"), "file": upload("b"), "save": "1"}
    page = admin_client.post(IMPORT, other)
    assert ("Not imported" in text_of(page), 'created agent "b"' in text_of(page)) == (True, True)
    admin_client.post(IMPORT, {**page.context["form"].initial, "save": "1"})
    assert [each.name for each in AgentDefinition.objects.exclude(kind="python")] == ["b"]


def test_a_file_too_long_to_post_back_as_text_is_asked_for_again(llm, client, person, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 2500
    client.force_login(person("add_agentdefinition", is_staff=True))
    assert "Choose it again" in text_of(client.post(IMPORT, {"file": upload("a")}))
    assert "Imported a.toml" in text_of(client.post(IMPORT, {"file": upload("a"), "save": "1"}, follow=True))
