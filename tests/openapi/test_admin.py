import json
import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from agents_app.models import Connection, ToolDefinition
from tests.support.forms import as_shown

from .conftest import api, body

PAGE = "/admin/agents_app/tooldefinition/openapi/"
SHOP = api(
    {
        "/orders": {
            "get": {"operationId": "orders", "summary": "<script>alert(1)</script>"},
            "post": {"operationId": "order", "requestBody": body({"properties": {"item": {"type": "string"}}})},
            "put": {"operationId": "xml", "requestBody": body({"type": "object"}, "application/xml")},
        }
    }
)


@pytest.fixture
def upload(admin_client):
    """Uploads a document, and returns the page with a function that submits it."""

    def upload(document=SHOP, client=admin_client):
        page = client.post(PAGE, {"file": SimpleUploadedFile("shop.json", json.dumps(document).encode())}).text
        kept = re.search(r'name="kept" value="([^"]+)"', page)[1]
        return page, lambda *names, **more: client.post(
            PAGE, {"kept": kept, "save": "1", "operation": names, **more}, follow=True
        )

    return upload


def names():
    return list(ToolDefinition.objects.filter(kind="http").values_list("name", flat=True))


def test_only_the_ticked_operations_are_saved(upload):
    page, submit = upload()
    assert ("its body is application/xml" in page, "<script>alert" in page, names()) == (True, False, [])
    assert "Tick the operations" in submit().text
    assert "xml cannot be imported" in submit("orders", "xml").text
    assert "Imported 1 of the operations" in submit("order").text
    assert (names(), ToolDefinition.objects.get(name="order").requires_approval) == (["order"], True)


def test_a_second_import_keeps_what_staff_decided(upload):
    _, submit = upload()
    submit("order")
    ToolDefinition.objects.update(requires_approval=False)
    Connection.objects.update(settings={"http": {"retries": 0}})

    assert "these tools exist: order" in submit("order", "orders").text
    assert "exists, with another address" in submit("orders", base_url="http://127.0.0.1:2").text
    submit("orders")
    submit("order", tool_prefix="second_")

    assert names() == ["order", "orders", "second_order"]
    assert ToolDefinition.objects.get(name="order").requires_approval is False
    assert Connection.objects.get().settings == {"http": {"retries": 0}}


def test_a_second_import_adds_its_scopes_and_tells_of_other_credentials(upload):
    paths = {f"/{name}": {"get": {"operationId": name, "security": [{"o": [name]}]}} for name in ("a", "b", "c")}
    schemes = {"o": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/token"}}}}
    page, submit = upload(api({**paths, "/\ud800": {"get": {}}}, components={"securitySchemes": schemes}))
    assert "sent to http://127.0.0.1:1/token" in page
    submit("a")
    submit("b")
    assert "Its authentication stays" in submit("c", no_auth="on").text
    assert Connection.objects.get().settings["auth"]["scopes"] == ["a", "b"]


def test_a_missing_address_can_be_given_without_uploading_again(upload):
    page, submit = upload({**SHOP, "servers": []})
    assert "Give a base URL" in page
    submit("orders", base_url="http://127.0.0.1:2")
    assert Connection.objects.get().location == "http://127.0.0.1:2"
    assert "Choose a file" in submit("order", kept="forged").text


def test_it_needs_the_permissions_to_add_tools_and_connections(upload, client, person):
    client.force_login(person("view_tooldefinition", "change_tooldefinition", is_staff=True))
    assert client.get(PAGE).status_code == 403
    client.force_login(person("add_tooldefinition", is_staff=True))
    assert "agents_app.add_connection" in upload(client=client)[1]("orders").text
    assert names() == []


def test_the_largest_imported_tool_can_be_freed_of_its_approval_in_the_admin(upload, admin_client):
    schema = {"properties": {f"p{number}": {"type": "string", "enum": ["a"]} for number in range(150)}}
    upload(api({"/x": {"post": {"operationId": "t", "requestBody": body(schema)}}}))[1]("t")
    before = ToolDefinition.objects.get(name="t")
    page = f"/admin/agents_app/tooldefinition/{before.pk}/change/"
    assert admin_client.post(page, {**as_shown(admin_client, page), "requires_approval-$always": ""}).status_code == 302
    after = ToolDefinition.objects.get(name="t")
    assert (after.requires_approval, after.parameters, len(after.parameters)) == (False, before.parameters, 150)
