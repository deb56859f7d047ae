"""The template tag and the chat's page, as a server sends them."""

import re

import pytest
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponse
from django.template import RequestContext, Template
from django.urls import include, path
from django.utils.functional import SimpleLazyObject

from agents_app.chat import ChatView


class OrderChat(ChatView):
    agent = "orders"


def render(request, arguments='"helper"'):
    return Template(f"{{% load agents_app %}}{{% agent_chat {arguments} %}}").render(RequestContext(request))


urlpatterns = [
    path("host/", lambda request: HttpResponse(render(request))),
    path("orders/<int:order>/chat/", include(OrderChat.urls())),
    path("login/", HttpResponse, name="login"),
    path("ai/", include("agents_app.urls")),
]
pytestmark = pytest.mark.urls(__name__)


@pytest.fixture
def anonymous(rf):
    request = rf.get("/")
    request.user = AnonymousUser()
    return request


def test_a_page_with_a_public_chat_is_the_same_for_everyone_and_begins_no_session(agent, client, person):
    agent(chat="public")
    response = client.get("/host/")
    assert "/ai/chat/helper/" in response.text
    assert (dict(response.cookies), response.get("Vary"), response.get("Cache-Control")) == ({}, None, None)
    client.force_login(person())
    assert client.get("/host/").text == response.text


def test_a_chat_for_users_is_shown_only_to_them(agent, client, person):
    agent(chat="users")
    assert client.get("/host/").text == ""
    assert client.get("/ai/chat/helper/").url == "/login/?next=/ai/chat/helper/"
    client.force_login(person())
    assert "<agent-chat" in client.get("/host/").text
    assert 'layout="page"' in client.get("/ai/chat/helper/").text


@pytest.mark.parametrize("name", ["helper", "nobody"])
def test_an_agent_without_a_chat_has_no_widget_and_no_page(agent, client, anonymous, caplog, name):
    agent()
    assert render(anonymous, f'"{name}"') == ""
    assert f'no agent "{name}" has `chat` set' in caplog.text
    page = client.get(f"/ai/chat/{name}/")
    assert (page.status_code, page["Content-Type"]) == (404, "text/html; charset=utf-8")
    assert "<h1>There is no such chat.</h1>" in page.text


def test_the_agent_of_a_subclass_needs_the_url_where_that_is_mounted(agent, client, anonymous):
    agent("orders", chat="public")
    with pytest.raises(ImproperlyConfigured, match="Say where it is mounted"):
        render(anonymous, '"orders"')
    assert "&quot;/orders/7/chat/&quot;" in render(anonymous, '"orders" url="/orders/7/chat"')
    assert "&quot;/orders/7/chat/&quot;" in client.get("/orders/7/chat/").text


@pytest.mark.parametrize(
    ("argument", "message"),
    [('layout="wide"', "layout is"), ('theme="blue"', "theme is"), ('url="chat/"', "a path on this site")],
)
def test_a_wrong_argument_is_an_error(agent, anonymous, argument, message):
    agent(chat="public")
    with pytest.raises(ImproperlyConfigured, match=message):
        render(anonymous, f'"helper" {argument}')


def test_a_title_and_a_greeting_stay_text(agent, anonymous):
    agent(chat="public")
    anonymous.name = "<b>Ann</b>"
    html = render(anonymous, '"helper" title=request.name greeting=request.name')
    assert (html.count("&lt;b&gt;Ann"), html.count("<b>")) == (2, 0)


@pytest.mark.parametrize("attribute", ["csp_nonce", "_csp_nonce"])
def test_every_script_and_stylesheet_carries_the_nonce(agent, anonymous, attribute):
    agent(chat="public")
    assert "nonce" not in render(anonymous)
    setattr(anonymous, attribute, SimpleLazyObject(lambda: "n0nce"))
    assert ['nonce="n0nce"' in tag for tag in re.findall(r"<(?:script|link)[^>]*>", render(anonymous))] == [True] * 3


def test_a_message_written_by_one_customer_is_not_sent_as_the_next(agent, llm, visitor, settings):
    settings.ROOT_URLCONF = "agentsite.urls"
    agent(chat="public")
    first, second = visitor(), visitor()
    body = {"id": "1", "text": "Hello", "owner": first.get("conversations/").json()["owner"]}
    assert second.post("conversations/first/messages/", body).json()["error"]["code"] == "session_changed"
    assert second.exchanges() == []
    assert first.post("conversations/first/messages/", body).status_code == 200


def test_a_line_break_in_a_form_is_one_character(agent, llm, client):
    agent(chat="public")
    sent = client.post("/ai/chat/helper/conversations/first/messages/", {"id": "1", "text": "One\r\nTwo"})
    assert sent.json()["exchanges"][0]["text"] == "One\nTwo"


def test_a_site_that_has_not_run_the_demo_has_no_shop(client, settings, tmp_path, db):
    settings.ROOT_URLCONF, settings.DATA_DIR = "agentsite.urls", tmp_path
    assert client.get("/shop/").status_code == 404
