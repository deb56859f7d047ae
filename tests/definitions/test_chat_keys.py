import pytest
from django.utils import translation
from django.utils.translation import gettext_lazy

from agents_app import (
    Backend,
    ConfigurationError,
    MultiStepAgent,
    Tool,
    ToolCallingAgent,
    access,
    delegate_to,
    runs,
    tool,
)
from agents_app.definitions import editing, exposure, lookup
from agents_app.definitions.compile import agent_class
from agents_app.models import AgentDefinition, ToolCall, ToolDefinition
from tests.api.conftest import api  # noqa: F401
from tests.support.forms import as_shown, text_of
from tests.support.wire import Say

SHOP = """
backend.base_url = "http://127.0.0.1:1"
tools = [
    { name = "look", method = "GET", path = "/", status_line = "Looking up your order" },
    { name = "pay", method = "POST", path = "/pay" },
    { name = "refund", method = "POST", path = "/refund", requires_approval = true },
]
agents = [{ name = "clerk", chat = "public", tools = ["look", "pay", "refund"] }]
"""
NEEDS_INPUT = {"type": "object", "properties": {"order": {"type": "string"}}, "required": ["order"]}
OPENED = "is open to chat for anyone, without logging in"


def stored(name="clerk"):
    return AgentDefinition.objects.get(name=name)


def page_of(row):
    return f"/admin/agents_app/{row._meta.model_name}/{row.pk}/change/"


@pytest.mark.parametrize(("written", "value"), [("true", True), ("false", False), ('"Public"', "Public"), ("[]", [])])
def test_a_wrong_audience_is_refused_with_the_choices(load, agent, written, value):
    with pytest.raises(ConfigurationError, match=r'agent "a": chat: must be "users" .* or "public" .*leave it out'):
        load(f'agents = [{{ name = "a", chat = {written} }}]')
    with pytest.raises(ConfigurationError, match='Agent "helper": chat: must be "users"'):
        agent(chat=value)


def test_an_agent_that_requires_inputs_cannot_have_a_chat(load, agent):
    with pytest.raises(ConfigurationError, match=r"chat: A chat sends only a message.*order"):
        agent(chat="users", input_schema=NEEDS_INPUT)
    with pytest.raises(ConfigurationError, match="chat: A chat sends only a message"):
        load('agents = [{ name = "a", chat = "users", input_schema = { type = "object", minProperties = 1 } }]')

    agent(chat="users", input_schema={**NEEDS_INPUT, "required": []})
    assert access.chat_audience("helper") == "users"


def test_opening_a_chat_changes_no_digest(agent):
    assert len({lookup.agent_spec(agent(chat=each))[0].digest for each in (None, "", "users", "public")}) == 1


def test_a_subclass_of_a_chat_agent_has_no_chat_but_a_variant_is_the_same_agent(agent):
    public = agent(chat="public")
    type("Internal", (public,), {"name": "internal"})
    type("Below", (type("Between", (public,), {}),), {"name": "below"})
    type("Shop", (type("Base", (ToolCallingAgent,), {"chat": "users"}),), {"name": "shop"})

    assert Backend("anthropic").agent_class_for(public).chat == "public"
    assert [access.chat_audience(name) for name in ("helper", "internal", "below", "shop")] == [
        "public",
        "",
        "",
        "users",
    ]


def test_a_chat_from_a_nameless_base_stops_at_the_first_agent(agent):
    shop = type("Shop", (type("Open", (), {"chat": "public"}), ToolCallingAgent), {"name": "shop"})
    type("Internal", (shop,), {"name": "internal"})

    assert [access.chat_audience(name) for name in ("shop", "internal")] == ["public", ""]


def test_classes_keep_their_own_methods_named_chat_and_status_line(llm, transactional_db, admin_client):
    class Ping(Tool):
        name = "ping"

        def status_line(self):
            return "HTTP/1.1 200 OK"

        def execute(self):
            return self.status_line()

    class Base(ToolCallingAgent):
        name, provider, model = "base", "openai", "base"

        def chat(self):
            return "Opened."

        @tool
        def greet(self):
            return self.chat()

        tools = [Ping, greet]

    own = type("Own", (Base,), {"name": "own"})
    llm.script(Say(calls=[("ping", {}), ("greet", {})]), "Done.")

    assert runs.run(own, "Go").output == "Done."
    assert sorted(ToolCall.objects.values_list("result", flat=True)) == ["HTTP/1.1 200 OK", "Opened."]
    assert (access.chat_audience("own"), access.chat_agents()) == ("", [])
    assert admin_client.get("/chat/own/").status_code == 404
    assert admin_client.get("/api/v1/agents/own/").json()["chat"] is None
    assert admin_client.get("/api/v1/tools/ping/").json()["status_line"] == ""
    assert "Open the chat" not in admin_client.get(page_of(stored("own"))).text


def test_a_later_mixin_keeps_its_methods_of_those_names():
    class Talkative:
        def chat(self):
            return "Hello."

        status_line = chat

    class Greeter(ToolCallingAgent, Talkative):
        pass

    class Ping(Tool, Talkative):
        pass

    assert (Greeter().chat(), Ping().status_line()) == ("Hello.", "Hello.")


def test_an_import_warns_when_it_opens_a_chat_and_leaving_the_key_out_closes_it(load, llm):
    opened, risky = load(SHOP).warnings
    assert f'agent "clerk" {OPENED}' in opened
    assert "need no approval: pay." in risky
    assert load(SHOP).warnings == [risky]

    report = load(SHOP.replace('chat = "public",', ""))
    assert (report.changes['agent "clerk"'], report.warnings, stored().chat) == (["chat"], [], "")


def test_the_warning_follows_delegations_that_need_no_approval(agent):
    def writer(name):
        return tool(lambda: None, name=name)

    free, gated = agent("free", tools=[writer("send")]), agent("gated", tools=[writer("wipe")])
    top = agent(chat="public", delegations=[delegate_to(free), delegate_to(gated, requires_approval=True)])

    [warning] = exposure.side_effect_warnings(top)
    assert "need no approval: send." in warning


def test_neither_a_copy_nor_a_restored_version_opens_a_chat(load):
    load(SHOP)
    first = stored().revisions.get()
    assert editing.duplicate(stored(), None).chat == ""

    load('agents = [{ name = "clerk", instructions = "Internal.", chat = "users" }]')
    editing.restore(stored(), first, None)
    assert (stored().instructions, stored().chat) == ("", "users")


def test_a_folder_carries_both_keys_and_loading_it_says_so(load, agent, tmp_path, caplog):
    load(SHOP)
    agent(chat="public", tools=["look"]).save(tmp_path / "saved")

    loaded = MultiStepAgent.from_folder(tmp_path / "saved")

    assert (loaded.chat, loaded.tools[0].status_line) == ("public", "Looking up your order")
    assert f'the agent "helper" {OPENED}' in caplog.text


def test_the_api_reads_and_writes_both_keys(load, llm, agent, api, person):  # noqa: F811
    load(SHOP)
    agent(chat="users", tools=[tool(lambda: None, name="coded", status_line=gettext_lazy("Working"))])
    client, url = api(person(is_superuser=True)), "/api/v1/agents/clerk/"

    assert client.get("/api/v1/agents/helper/").json()["chat"] == "users"
    assert client.get("/api/v1/tools/coded/").json()["status_line"] == "Working"
    assert client.patch(url, {"description": "New"}).json()["definition"]["chat"] == "public"
    assert client.patch(url, {"chat": None}).json()["chat"] is None
    assert OPENED in client.patch(url, {"chat": "public"}).json()["warnings"][0]
    assert client.put(url, {"description": "New"}).json()["chat"] is None
    assert client.patch(url, {"chat": True}).status_code == 400
    assert client.patch("/api/v1/tools/pay/", {"status_line": "Paying"}).json()["definition"]["status_line"] == "Paying"
    assert client.patch("/api/v1/tools/pay/", {"status_line": "x" * 201}).status_code == 400


def test_only_someone_who_may_start_runs_can_open_a_chat_but_any_editor_can_close_it(load, api, person, client):  # noqa: F811
    load('agents = [{ name = "clerk", chat = "users" }]')
    editor = person("change_agentdefinition", is_staff=True)
    client.force_login(editor)

    refused = client.post(page_of(stored()), {**as_shown(client, page_of(stored())), "chat": "public"})
    assert 'needs the permission "Can start runs"' in text_of(refused)
    assert api(editor).patch("/api/v1/agents/clerk/", {"chat": "public"}).status_code == 403
    assert api(editor).patch("/api/v1/agents/clerk/", {"description": "New"}).json()["chat"] == "users"
    assert api(editor).patch("/api/v1/agents/clerk/", {"chat": None}).json()["chat"] is None


def test_the_admin_edits_both_keys_and_warns(load, admin_client):
    load(SHOP.replace('chat = "public",', ""))
    page, pay = page_of(stored()), page_of(ToolDefinition.objects.get(name="pay"))

    admin_client.post(pay, {**as_shown(admin_client, pay), "status_line": "Paying"})
    saved = admin_client.post(page, {**as_shown(admin_client, page), "chat": "public"}, follow=True)
    assert OPENED in text_of(saved)
    assert "need no approval: pay." in text_of(shown := admin_client.get(page))
    assert '<a href="/chat/clerk/">Open the chat</a>' in shown.text

    admin_client.post(page, {key: value for key, value in as_shown(admin_client, page).items() if key != "chat"})
    assert (stored().chat, ToolDefinition.objects.get(name="pay").status_line) == ("public", "Paying")


def test_the_admin_shows_what_python_code_sets(agent, admin_client):
    agent(chat="public", tools=[tool(lambda: None, name="coded", status_line="Sending it")])
    lookup.mirror_python()

    shown = text_of(admin_client.get(page_of(stored("helper"))))
    assert "Chat: Visitors too" in shown
    assert "need no approval: coded." in shown
    assert "Status line: Sending it" in text_of(admin_client.get(page_of(ToolDefinition.objects.get(name="coded"))))


def test_a_status_line_in_python_may_be_lazy_or_none(agent):
    class Lazy(Tool):
        name, status_line = "lazy", gettext_lazy("Yes")

    cls = agent(tools=[Lazy, tool(lambda: None, name="quiet", status_line=None)])
    lazy, quiet = agent_class(lookup.agent_spec(cls)[0]).tools

    with translation.override("de"):
        assert (str(lazy.status_line), quiet.status_line) == ("Ja", None)


@pytest.mark.parametrize(("line", "problem"), [("x" * 201, "at most 200"), (True, "fixed text"), (str, "fixed text")])
def test_a_wrong_status_line_is_refused(line, problem):
    with pytest.raises(ConfigurationError, match=f'Tool "t": status_line .*{problem}'):
        tool(lambda: None, name="t", status_line=line)
