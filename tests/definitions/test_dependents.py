import threading

import pytest
from django.db import connection, connections

from agents_app import Budget, ConfigurationError, delegate_to, runs
from agents_app.definitions import dependents, editing, exporting, importing, mcp_import
from agents_app.definitions.dependents import WouldBreak
from agents_app.models import AgentDefinition, Connection, Delegation, DelegationBackend, ModelProfile, ToolDefinition
from tests.support.mcp_peer import Peer, listed

TEAM = """
server.name = "shop"
database = { type = "sqlite", database = ":memory:" }
tools = [{ name = "count", sql = "SELECT 1" }, { name = "total", sql = "SELECT 2" }]
delegation_backends = [{ name = "cheap", provider = "openai", model = "home-made" }]

[[agents]]
name = "top"
provider = "openai"
budget = { max_cost = 1 }
delegations = [{ agent = "middle" }]

[[agents]]
name = "middle"
provider = "openai"
tools = ["count"]
delegations = [
    { agent = "leaf", inputs = { lang = "en" }, requires_approval = { amount = { minimum = 5 } } },
    { agent = "other", backend = "cheap" },
]

[[agents]]
name = "leaf"
provider = "openai"
input_schema = { type = "object", properties = { lang = { type = "string" }, amount = { type = "number" } } }

[[agents]]
name = "other"
"""
PRICES = {"input_price": 1, "output_price": 1}
BOTH = ['the agent "middle"', 'the agent "top"']


def schema(**properties):
    return {"type": "object", "properties": {name: {"type": kind} for name, kind in properties.items()}}


def change(model, wanted, /, **values):
    return lambda: model.objects.filter(name=wanted).update(**values)


def refusal(*changes):
    with pytest.raises(WouldBreak) as caught, dependents.protected():  # noqa: PT012
        for each in changes:
            each()
    return caught.value


def accepted(*changes):
    with dependents.protected() as outcome:
        for each in changes:
            each()
    return outcome.warnings


def users(error):
    return [each.user for each in error.stopped]


@pytest.fixture
def team(llm, load, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    ModelProfile.objects.create(pattern="home-made", **PRICES)
    assert load(TEAM).warnings == []


BREAKING = {
    "a sub-agent takes a tool's name": (change(AgentDefinition, "leaf", name="count"), BOTH, 'named "count"'),
    "a tool takes a sub-agent's name": (change(ToolDefinition, "count", name="leaf"), BOTH, 'named "leaf"'),
    "a tool takes a built-in name": (change(ToolDefinition, "count", name="read_result"), BOTH, "read_result"),
    "fixed inputs no longer fit": (
        change(AgentDefinition, "leaf", input_schema=schema(lang="integer", amount="number")),
        BOTH,
        "fixed inputs do not fit",
    ),
    "a condition names a lost argument": (
        change(AgentDefinition, "leaf", input_schema=schema(lang="string")),
        BOTH,
        'requires_approval names "amount"',
    ),
    "a backend has no key": (change(DelegationBackend, "cheap", provider="anthropic"), BOTH, "ANTHROPIC_API_KEY"),
    "a sub-agent has no key": (change(AgentDefinition, "leaf", provider="anthropic"), BOTH, "ANTHROPIC_API_KEY"),
    "a fallback has no key": (
        change(AgentDefinition, "leaf", fallbacks=[{"provider": "anthropic"}]),
        BOTH,
        "ANTHROPIC_API_KEY",
    ),
    "a delegation has no key": (
        lambda: Delegation.objects.filter(agent__name="leaf").update(inline_backend={"provider": "anthropic"}),
        BOTH,
        "ANTHROPIC_API_KEY",
    ),
    "a sub-agent has no price": (change(AgentDefinition, "leaf", model="unheard-of"), BOTH[1:], "max_cost"),
    "a profile loses its price": (
        lambda: ModelProfile.objects.update(input_price=None, output_price=None),
        BOTH[1:],
        "max_cost",
    ),
    "a profile is deleted": (lambda: ModelProfile.objects.all().delete(), BOTH[1:], "max_cost"),
    "a connection changes its kind": (
        change(Connection, "shop", kind="http", location="http://127.0.0.1:1"),
        ['the tool "count"', 'the tool "total"', *BOTH],
        "needs a database connection",
    ),
}


@pytest.mark.parametrize("case", BREAKING)
def test_a_change_is_refused_for_exactly_the_agents_that_a_real_start_refuses(team, case):
    make, stopped, reason = BREAKING[case]

    error = refusal(make)

    assert users(error) == stopped
    assert [text for text in (*stopped, reason) if text not in error.message] == []
    assert runs.start("top", "Go").status == "queued"
    make()
    for name in ("top", "middle"):
        if f'the agent "{name}"' in stopped:
            with pytest.raises(ConfigurationError, match=reason):
                runs.start(name, "Go")
        else:
            runs.start(name, "Go")


@pytest.mark.parametrize(
    "make",
    [
        change(ToolDefinition, "total", name="sum"),
        change(AgentDefinition, "top", name="summit"),
        lambda: ToolDefinition.objects.filter(name="total").delete(),
        lambda: AgentDefinition.objects.filter(name="top").delete(),
        lambda: AgentDefinition.objects.create(name="coded"),
    ],
)
def test_what_python_agents_refer_to_by_name_keeps_its_name(team, agent, make):
    coded = agent("coded", model="gpt-4o", tools=["total"], delegations=[delegate_to("top")])
    agent("outer", delegations=[delegate_to("coded")])
    assert users(refusal(make)) == ['the Python agent "coded"', 'the Python agent "outer"']
    assert runs.start(coded, "Go").status == "queued"


def test_a_stored_agent_is_protected_through_a_python_agent(team, agent, load):
    agent("coded", model="gpt-4o", tools=["total"])
    load('agents = [{ name = "boss", delegations = [{ agent = "coded" }] }]')
    assert users(refusal(change(ToolDefinition, "total", name="sum"))) == [
        'the agent "boss"',
        'the Python agent "coded"',
    ]


def test_a_profile_is_needed_by_a_python_agent_too(team, agent):
    agent("coded", model="home-made", budget=Budget(max_cost=1))
    assert 'the Python agent "coded"' in users(refusal(lambda: ModelProfile.objects.all().delete()))


def test_harmless_changes_and_switching_off_are_accepted(team):
    assert accepted(change(AgentDefinition, "leaf", name="twig"), change(ToolDefinition, "count", name="tally")) == []
    assert accepted(change(AgentDefinition, "twig", is_active=False)) == []
    assert accepted(change(ToolDefinition, "tally", is_active=False)) == []
    assert not AgentDefinition.objects.get(name="twig").is_active


def test_broken_things_can_be_mended_one_at_a_time(team):
    AgentDefinition.objects.filter(name="leaf").update(provider="anthropic")
    DelegationBackend.objects.update(provider="anthropic")
    assert accepted(change(AgentDefinition, "leaf", provider="openai")) == []
    assert accepted(change(DelegationBackend, "cheap", provider="openai")) == []
    assert runs.start("top", "Go").status == "queued"


def test_an_agent_that_could_not_start_does_not_block_but_a_new_reason_is_told(team, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    [warning] = accepted(change(AgentDefinition, "leaf", name="count"))
    assert warning.startswith('For now, the agent "middle" and the agent "top" cannot start: Agent "middle": two')


def test_an_agent_that_is_off_does_not_block_but_is_warned_of(team):
    AgentDefinition.objects.filter(name="top").update(is_active=False)
    assert users(refusal(change(AgentDefinition, "leaf", name="count"))) == BOTH[:1]
    for make in (change(AgentDefinition, "leaf", model="unheard-of"), change(AgentDefinition, "top", is_active=True)):
        [warning] = accepted(make)
        assert warning.startswith('For now, the agent "top" cannot start')


def test_an_agent_that_nothing_uses_may_wait_for_its_own_key(team):
    [warning] = accepted(change(AgentDefinition, "top", provider="anthropic"))
    assert "ANTHROPIC_API_KEY" in warning


def test_a_python_agent_that_raises_does_not_block(team, agent):
    agent("coded", tools=["total"], __init__=lambda self: 1 / 0)
    assert accepted(change(ToolDefinition, "total", sql="SELECT 3")) == []


def test_a_file_is_judged_by_its_end_state_and_so_is_its_check(team, load):
    leaf = '[[agents]]\nname = "leaf"\nprovider = "openai"\ninput_schema = { type = "object" }\n'
    for check in (True, False):
        with pytest.raises(WouldBreak, match='the agent "middle" and the agent "top"'):
            load(leaf, check=check)
    load(leaf + '[[agents]]\nname = "middle"\ndelegations = [{ agent = "leaf" }]')
    assert runs.start("top", "Go").status == "queued"


def test_nested_blocks_are_judged_together(team):
    def breaks():
        importing.load_for(None, {"delegation_backends": [{"name": "cheap", "provider": "anthropic"}]})

    assert users(refusal(breaks)) == BOTH
    assert accepted(breaks, change(DelegationBackend, "cheap", provider="openai")) == []


def test_a_restore_that_would_stop_a_parent_is_refused(team, load):
    leaf = AgentDefinition.objects.get(name="leaf")
    load('agents = [{ name = "middle", delegations = [{ agent = "leaf", inputs = { lang = 1 } }] }, { name = "leaf" }]')
    with pytest.raises(WouldBreak, match="fixed inputs"):
        editing.restore(leaf, leaf.revisions.get(number=1), None)


def test_an_mcp_tool_that_loses_the_argument_of_its_condition_asks_for_every_call(llm, load, loopback):
    server = Peer(loopback, [listed("pay", schema(amount="number"))])
    link = Connection.objects.create(name="bank", kind="mcp", location=server.url)
    mcp_import.import_tools(link)
    ToolDefinition.objects.filter(name="pay").update(requires_approval={"amount": {"minimum": 5}})
    load('agents = [{ name = "payer", tools = ["pay"] }]')
    server.tools[:] = [listed("pay", schema(cents="integer"))]
    assert 'Every call to "pay" now needs approval' in mcp_import.import_tools(link)[1]
    assert ToolDefinition.objects.get(name="pay").requires_approval is True
    assert {line.split()[0] for line in load(exporting.export()).lines()} == {"unchanged"}


def test_two_changes_that_are_each_fine_do_not_both_get_through(team):
    if connection.vendor == "sqlite":
        pytest.skip("Threads do not share an in-memory database.")
    inside, seen = threading.Event(), []

    def second():
        inside.wait(10)
        try:
            seen.append(accepted(change(ToolDefinition, "count", name="same")))
        except WouldBreak as error:
            seen.append(users(error))
        finally:
            connections.close_all()

    (thread := threading.Thread(target=second)).start()
    with dependents.protected():
        change(AgentDefinition, "leaf", name="same")()
        inside.set()
        thread.join(0.5)
    thread.join(10)
    assert seen == [BOTH]


def test_the_number_of_queries_does_not_grow_and_a_long_list_is_cut(team, django_assert_max_num_queries):
    leaf, count = AgentDefinition.objects.get(name="leaf"), ToolDefinition.objects.get(name="count")
    parents = AgentDefinition.objects.bulk_create(AgentDefinition(name=f"p{n}") for n in range(40))
    Delegation.objects.bulk_create(Delegation(parent=parent, agent=leaf) for parent in parents)
    count.agents.add(*parents)
    with django_assert_max_num_queries(20):
        error = refusal(change(AgentDefinition, "leaf", name="count"))
    assert (len(error.stopped), len(error.lines)) == (42, 11)
    assert "11 more, for other reasons" in error.message
