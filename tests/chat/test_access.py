"""Who may chat, whose conversations they reach, and what the host chooses for them."""

import sys
from types import ModuleType

import pytest
from django.contrib.auth.mixins import LoginRequiredMixin
from django.contrib.auth.models import Group
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.shortcuts import get_object_or_404
from django.test import Client
from django.urls import include, path
from rest_framework.authtoken.models import Token

from agents_app import InvalidRequest, ToolContext, accounts, runs, tool
from agents_app.chat import ChatView
from agents_app.definitions import lookup
from agents_app.models import AgentDefinition, Run
from tests.support.model_server import error
from tests.support.runs import work_off
from tests.support.wire import use

from .conftest import Customer
from .test_conversations import code

MESSAGES = "/chat/helper/conversations/first/messages/"
HI = {"data": {"id": "one", "text": "Hi"}, "content_type": "application/json"}


@pytest.fixture
def mount(settings, monkeypatch):
    """Adds a host's routes to the site's."""

    def mount(*patterns):
        module = ModuleType(f"host_urls_{id(patterns)}")
        module.urlpatterns = [*patterns, path("", include("agentsite.urls"))]
        monkeypatch.setitem(sys.modules, module.__name__, module)
        settings.ROOT_URLCONF = module.__name__

    return mount


def test_chat_is_off_by_default_and_looks_like_no_agent(agent, visitor, person):
    agent()
    superuser = Customer("/chat/helper/", person(is_superuser=True))
    responses = [each.get("conversations/") for each in (visitor(), superuser, visitor("nobody"))]

    assert {(each.status_code, each.content) for each in responses} == {(404, responses[-1].content)}


def test_an_agent_for_users_needs_a_login_and_nothing_more(llm, agent, visitor, member):
    agent(chat="users")

    assert code(visitor().get("conversations/")) == (401, "not_authenticated")
    assert member().send("Hi").status_code == 200


def test_a_limit_to_groups_holds_in_the_chat(agent, visitor, member):
    agent(chat="public")
    lookup.mirror_python()
    row = AgentDefinition.objects.get(name="helper")
    AgentDefinition.objects.filter(pk=row.pk).update(is_restricted=True)
    row.groups.add(group := Group.objects.create(name="beta"))
    customer = member()

    assert code(visitor().get("conversations/")) == (401, "not_authenticated")
    assert code(customer.get("conversations/")) == (403, "permission_denied")
    customer.user.groups.add(group)
    assert customer.get("conversations/").status_code == 200


def test_an_agent_that_is_switched_off_can_be_read_and_not_written_to(llm, agent, visitor):
    agent(chat="public")
    customer = visitor()
    customer.send("Hi")
    work_off()
    lookup.mirror_python()
    AgentDefinition.objects.update(is_active=False)

    assert code(customer.send("Again")) == (503, "unavailable")
    assert customer.reply()["text"] == "Done."


@pytest.mark.parametrize("state", ["asking", "failed"])
def test_an_agent_that_is_switched_off_takes_no_answer_and_no_retry(llm, agent, visitor, state):
    agent(chat="public", tools=["ask_user"])
    llm.script(use("ask_user", question="Which order?") if state == "asking" else error(400, "No."))
    customer = visitor()
    customer.send("Hi")
    work_off()
    lookup.mirror_python()
    AgentDefinition.objects.update(is_active=False)

    response = customer.send("Seven") if state == "asking" else customer.post("conversations/first/retry/")

    assert (response.status_code, customer.reply()["state"]) == (503, state)


def test_a_wrong_method_is_told_the_right_one(agent, visitor):
    agent(chat="public")
    response = visitor().get("ai-sdk/")

    assert (response.status_code, response["Allow"]) == (405, "POST")


@pytest.mark.parametrize(
    "pair", [("visitor", "visitor"), ("visitor", "member"), ("member", "visitor"), ("member",) * 2]
)
def test_customers_never_meet_even_under_one_name(llm, agent, visitor, member, pair):
    agent(chat="public")
    one, other = (visitor() if kind == "visitor" else member(name=f"user{n}") for n, kind in enumerate(pair))
    sent = one.send("Mine", id="one").json()
    work_off()
    thread, run = sent["id"], sent["exchanges"][0]["run"]

    assert (other.exchanges(), other.get("conversations/").json()["conversations"]) == ([], [])
    assert other.get("conversations/first/", **{"from": run}).json()["exchanges"] == []
    assert other.get(f"conversations/{thread}/").status_code == 404
    for action in ("messages", "stop", "retry", "feedback"):
        body = {"id": "two", "text": "Hi", "run": run, "score": 1}
        assert other.post(f"conversations/{thread}/{action}/", body).status_code == 404
    assert other.send("Mine", id="one").json()["id"] != thread
    assert other.post("conversations/first/feedback/", {"run": run, "score": 1}).status_code == 404


def test_a_chats_thread_cannot_be_continued_outside_the_chat(llm, agent, visitor, member):
    agent(chat="public")
    for customer in (visitor(), member()):
        thread = customer.send("Hi").json()["id"]
        with pytest.raises(InvalidRequest, match="is not yours"):
            runs.start("helper", "What were you told?", user=customer.user, thread=thread)


def test_a_branch_of_a_chat_belongs_to_whoever_made_it(llm, agent, member, person):
    agent(chat="users")
    customer = member()
    customer.send("Hi")
    work_off()
    branch = runs.branch(Run.objects.get(), 1, user=person())

    assert branch.customer == ""
    assert len(customer.get("conversations/").json()["conversations"]) == 1


def test_csrf_holds_for_visitors_and_users(agent, visitor, member):
    agent(chat="public")
    for customer in (visitor(), member()):
        assert code(customer.client.post(MESSAGES, **HI)) == (403, "csrf_failed")
        for headers in ({"Origin": "https://elsewhere.example"}, {"Authorization": "Basic YTpi", "X-CSRFToken": ""}):
            response = customer.client.post(MESSAGES, **HI, headers={"X-CSRFToken": customer.csrf, **headers})
            assert code(response) == (403, "csrf_failed")
    assert code(Client(enforce_csrf_checks=True).post(MESSAGES, **HI)) == (403, "csrf_failed")
    assert not Run.objects.exists()


@pytest.mark.parametrize("word", ["Token", "Bearer"])
def test_a_token_needs_no_csrf_token(llm, agent, person, word):
    agent(chat="users")
    key, client = Token.objects.create(user=(user := person())).key, Client(enforce_csrf_checks=True)

    assert client.post(MESSAGES, **HI, headers={"Authorization": f"{word} {key}"}).status_code == 200
    assert Run.objects.get().owner == user


def test_a_wrong_token_never_falls_back_to_a_visitor(agent, visitor):
    agent(chat="public")
    customer = visitor()
    response = customer.client.post(MESSAGES, **HI, headers={"Authorization": "Token no", "X-CSRFToken": customer.csrf})

    assert code(response) == (401, "authentication_failed")


def test_messages_are_rate_limited_by_customer_and_visitors_by_address(
    llm, agent, visitor, member, settings, monkeypatch
):
    monkeypatch.setattr("agents_app.limits._WINDOW", 10**9)
    settings.AGENTS = {**settings.AGENTS, "CHAT_MESSAGES_PER_MINUTE": 2, "CHAT_MESSAGES_PER_ADDRESS": 3}
    agent(chat="public")
    first = visitor()

    assert [first.send("Hi", id=name, to=name).status_code for name in "abca"] == [200, 200, 429, 200]
    assert visitor().send("Hi").status_code == 200
    assert code(refused := visitor().send("Hi")) == (429, "throttled")
    assert int(refused["Retry-After"]) > 0
    assert [each.send("Hi").status_code for each in (visitor(REMOTE_ADDR="127.0.0.2"), member())] == [200, 200]


def test_an_accounts_limit_is_told_without_its_name_or_amount(llm, agent, member, settings):
    settings.AGENTS = {**settings.AGENTS, "ACCOUNT_HOOK": lambda user: "org:7"}
    agent(chat="users")
    accounts.set_limit("org:7", max_tokens=50)
    customer = member()
    customer.send("One")
    work_off()

    message = "The assistant is not available right now. Please try again later."
    assert (refused := customer.send("Two")).json() == {"error": {"code": "limit", "message": message}}
    assert refused.status_code == 429


class TeamChat(ChatView):
    agent = "helper"

    def get_about(self):
        return get_object_or_404(Group, pk=self.kwargs["team"])

    def get_account(self):
        if self.request.GET.get("banned"):
            raise PermissionDenied
        return f"team:{self.kwargs['team']}"

    def get_context(self):
        return {"team": self.kwargs["team"]}


def test_the_host_chooses_the_account_context_and_object_and_the_customer_cannot(llm, agent, mount, person):
    @tool(read_only=True)
    def whose(context: ToolContext) -> str:
        """Say whose chat this is."""
        seen.append((context.user, context.account, context.about, dict(context.values)))
        return "Noted."

    agent(chat="users", tools=[whose])
    llm.script(use("whose"), "Done.")
    mount(path("teams/<int:team>/chat/", include(TeamChat.urls())))
    red, blue, seen = Group.objects.create(name="red"), Group.objects.create(name="blue"), []
    customer = Customer(f"/teams/{red.pk}/chat/", user := person())
    chosen = {"account": "team:0", "context": {"team": 0}, "backend": "openai:other", "priority": "bulk"}
    thread = customer.post("conversations/first/messages/", {"id": "one", "text": "Hi", **chosen}).json()["id"]
    work_off()

    assert seen == [(user, f"team:{red.pk}", red, {"team": red.pk})]
    assert Run.objects.values_list("model", "priority").get() == ("helper", "interactive")
    assert code(customer.get("conversations/", banned=1)) == (403, "permission_denied")
    elsewhere = Customer(f"/teams/{blue.pk}/chat/", user)
    assert (elsewhere.exchanges(), elsewhere.get(f"conversations/{thread}/").status_code) == ([], 404)
    assert code(Customer("/teams/0/chat/", user).get("conversations/")) == (404, "not_found")


def test_an_agent_that_a_subclass_names_is_served_nowhere_else(agent, mount, member):
    agent(chat="users")
    agent("other", chat="users")
    mount(path("teams/", include(([path("<int:team>/chat/", include(TeamChat.urls()))], "teams"))))

    assert [member(name).get("conversations/").status_code for name in ("helper", "other")] == [404, 200]


def test_a_mixin_sees_the_user_of_a_token(agent, mount, person):
    class Members(LoginRequiredMixin, ChatView):
        agent, raise_exception = "helper", True

    agent(chat="public")
    mount(path("help/", include(Members.urls())))
    headers = {"Authorization": f"Bearer {Token.objects.create(user=person()).key}"}

    assert code(Client().get("/help/conversations/")) == (403, "permission_denied")
    assert Client().get("/help/conversations/", headers=headers).status_code == 200


def test_a_hooks_exception_is_logged_and_not_shown_even_with_debug(agent, mount, settings, caplog):
    class Broken(ChatView):
        def get_context(self):
            raise KeyError("hushhush")

    agent(chat="public")
    mount(path("help/<agent>/", include(Broken.urls())))
    settings.DEBUG = True
    response = Client().get("/help/helper/conversations/")

    assert code(response) == (500, "failed")
    assert (b"hushhush" in response.content, "hushhush" in caplog.text) == (False, True)


def test_as_view_says_how_to_mount_a_chat():
    with pytest.raises(ImproperlyConfigured, match=r"include\(TeamChat.urls\(\)\)"):
        TeamChat.as_view()
