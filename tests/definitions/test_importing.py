import codecs

import pytest

from agents_app import ConfigurationError, tool
from agents_app.definitions import importing
from agents_app.models import AgentDefinition, Connection, DelegationBackend, ToolDefinition

FILE = """
[backend]
base_url = "http://127.0.0.1:9000"

[[tools]]
name = "refund"
description = "Refund an order, café or not."
method = "post"
path = "/orders/{order_id}/refund"
requires_approval = true
compatible_with = { providers = ["anthropic"], endpoints = { openai = ["responses"] } }
parameters = [{ name = "order_id", type = "integer", required = true }]

[[delegation_backends]]
name = "cheap"
provider = "anthropic"
options = { temperature = 0 }

[[agents]]
name = "triage"
instructions = '''
Two
lines.'''
tools = ["refund"]
budget = { max_tokens = 50000, max_cost = 0.5 }

[[agents.delegations]]
agent = "classifier"
backend = "cheap"
budget = { max_calls = 3 }

[[agents]]
name = "classifier"
"""
MODELS = (AgentDefinition, DelegationBackend, Connection)


def test_loading_reports_what_it_created_changed_and_left(load):
    assert load(FILE).lines() == [
        'created http connection "tools"',
        'created tool "refund"',
        'created backend "cheap"',
        'created agent "triage"',
        'created agent "classifier"',
    ]
    assert {line.split()[0] for line in load(FILE).lines()} == {"unchanged"}
    edited = load(FILE.replace("max_calls = 3", "max_calls = 4").replace("requires_approval = true\n", ""))
    assert [line for line in edited.lines() if line.startswith("updated")] == [
        'updated tool "refund": requires_approval',
        'updated agent "triage": delegations',
    ]
    assert AgentDefinition.objects.get(name="triage").delegations.get().budget == {"max_calls": 4}


def test_a_check_reports_and_warns_but_saves_nothing(load):
    report = load(FILE.replace('"http://127.0.0.1:9000"', '"${AGENTS_SECRET_URL}"'), check=True)
    assert 'created agent "triage"' in report.lines()
    assert "The variable AGENTS_SECRET_URL is not set." in report.warnings
    assert any("OPENAI_API_KEY" in warning for warning in report.warnings)
    assert not any(model.objects.exists() for model in MODELS)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("[backend]", "[backend", "is not valid TOML"),
        ("[[tools]]", "[[tool]]", 'unknown section "tool". Did you mean "tools"?'),
        ("[[tools]]", "[tools]", "two pairs of brackets"),
        ("instructions", "instruction", 'agent "triage": unknown key "instruction". Did you mean "instructions"?'),
        ('tools = ["refund"]', 'tools = ["refnd"]', 'agent "triage": unknown tool "refnd". Did you mean "refund"?'),
        ('agent = "classifier"', 'agent = "clasifier"', 'unknown agent "clasifier"'),
        ('backend = "cheap"', 'backend = "chep"', 'unknown backend or provider "chep". Did you mean "cheap"?'),
        ('provider = "anthropic"', 'provider = "acme"', 'backend "cheap": Unknown provider "acme"'),
        ('name = "classifier"', 'name = "classifier"\nprovider = "acme"', 'Unknown provider "acme"'),
        ('name = "classifier"', 'name = "triage"', 'agent "triage" is defined twice'),
        ('name = "cheap"', 'name = "openai"', "the name of another provider"),
        ('name = "classifier"', "", "agent number 2: name: is required"),
        ('name = "refund"', 'name = "re fund"', "letters, digits"),
        (
            "{order_id}/",
            "{id}/",
            'tool "refund": the path uses {id}, which is not declared. Declared parameters: order_id.',
        ),
        ("{order_id}/", "{order_id/", "a brace that is not part of a {name}"),
        ('method = "post"', 'sql = "SELECT 1"', 'give exactly one of "sql"'),
        ('type = "integer"', 'type = "int"', "parameters[0].type"),
        ("max_calls = 3", "max_calls = -1", "max_calls"),
        ("max_cost", "max_costs", 'Did you mean "max_cost"?'),
        ("requires_approval = true", 'requires_approval = "yes"', "requires_approval must be true, false, or a table"),
        ("temperature = 0", "api_key = 'x'", "hosts and keys belong in"),
        (':9000"', ':9000"\nauth = { type = "bearer", token = "literal-token" }', "secrets are never stored"),
        ("127.0.0.1", "me:literal-token@127.0.0.1", "secrets are never stored"),
        ('[backend]\nbase_url = "http://127.0.0.1:9000"', "", "no [backend] section"),
        ("Two", "{% bad %}", "not a valid template"),
        ('backend = "cheap"', 'tool_name = "refund"', 'two tools or delegations are named "refund"'),
    ],
)
def test_a_faulty_file_names_the_cause_and_loads_nothing(load, old, new, said):
    with pytest.raises(ConfigurationError) as raised:
        load(FILE.replace(old, new))
    assert "tools.toml: " in str(raised.value)
    assert said in str(raised.value)
    assert "literal-token" not in str(raised.value)
    assert not any(model.objects.exists() for model in MODELS)


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + FILE.encode(),
        FILE.replace("\n", "\r\n").encode(),
        FILE.replace("\n", "\r\n").encode("utf-16"),
        FILE.encode("utf-16-be"),
        FILE.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + FILE.encode("utf-16-be"),
        FILE.replace("\n", "\r").encode(),
    ],
    ids=["bom", "crlf", "utf-16", "utf-16 without a mark", "little-endian", "big-endian with a mark", "cr"],
)
def test_a_file_saved_on_windows_loads_the_same(load, tmp_path, content):
    load(FILE)
    (tmp_path / "tools.toml").write_bytes(content)
    assert {line.split()[0] for line in importing.load(tmp_path / "tools.toml").lines()} == {"unchanged"}


@pytest.mark.parametrize(
    ("content", "said"),
    [(FILE.encode("cp1252"), "line 7 is not UTF-8"), (b"", "defines nothing"), (None, "cannot be read")],
)
def test_an_unreadable_file_is_named(db, tmp_path, content, said):
    if content is not None:
        (tmp_path / "bad.toml").write_bytes(content)
    with pytest.raises(ConfigurationError, match=rf"bad\.toml: {said}"):
        importing.load(tmp_path / "bad.toml")


def test_a_file_can_use_python_tools_but_not_take_their_names(load):
    tool(lambda: 1, name="mine")
    load('[[agents]]\nname = "a"\ntools = ["mine", "ask_user"]')
    assert {each.kind for each in ToolDefinition.objects.filter(agents__name="a")} == {"python"}
    with pytest.raises(ConfigurationError, match="this name is taken by Python code"):
        load(FILE.replace("refund", "mine"))


def test_a_file_redirects_another_files_tools_only_by_naming_their_connection(load):
    load(FILE)
    moved = '[backend]\nbase_url = "http://127.0.0.1:9001"'
    with pytest.raises(ConfigurationError, match="would change for tools outside this file too: refund"):
        load(moved)
    assert Connection.objects.get().location.endswith("9000")
    assert "refund" in load(f'server.name = "tools"\n{moved}').warnings[0]


def test_fixed_inputs_that_json_lacks_become_text(load):
    load(FILE.replace('backend = "cheap"', "inputs = { day = 2026-01-01, n = nan }"))
    assert AgentDefinition.objects.get(name="triage").delegations.get().inputs == {"day": "2026-01-01", "n": "nan"}
