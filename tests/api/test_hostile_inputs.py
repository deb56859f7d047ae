"""Whatever is sent gets a short, clear answer, and never a 500 or a hang."""

import json
import subprocess
import sys
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agents_app import Budget, runs
from agents_app.core.code.blocks import find_code
from agents_app.core.errors import ConfigurationError
from agents_app.core.schemas import checking, patterns
from agents_app.definitions.compile import pinned_spec
from agents_app.models import AgentVersion, ModelProfile
from tests.support.hostile import SENTENCE, SLOW_PATTERN, nested
from tests.support.site import ROOT

RUNS = "/api/v1/runs/"
NUMBERS = st.sampled_from([0, -1, 1, 0.5, 5e-324, 1e308, 2**63, 10**400, -(10**400), True])
AMOUNTS = st.sampled_from(["0e-100000000", "0e999999999", "1e-99", "1e" + "9" * 30, "NaN", "sNaN", "-0", "1_0", "\0"])
PATTERNS = st.sampled_from([SLOW_PATTERN, "a{99999999999999999999}", "(a{9999}){9999}", "(", "(?i)a", "(?a)(?u)", ""])
REFERENCES = st.sampled_from(
    ["#", "#/type", "#/properties/x", "#/properties", "#/properties/x/allOf/0", "#a", "#/%", "", "http://[", "urn:x"]
)
VALUES = st.recursive(
    NUMBERS | AMOUNTS | st.sampled_from([None, SENTENCE, "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["x", "self", SENTENCE]), inner),
    max_leaves=4,
)
BUDGETS = st.dictionaries(st.sampled_from([*Budget.model_fields, "self", "cls"]), NUMBERS | AMOUNTS, max_size=2)


def _one_of(keywords, values):
    return st.tuples(st.sampled_from(keywords.split()), values)


PLAIN = st.one_of(
    _one_of("multipleOf minimum maxLength minItems minContains", NUMBERS),
    _one_of("$ref $dynamicRef $id $schema", REFERENCES),
    _one_of("pattern", PATTERNS),
    _one_of("format", st.sampled_from(["regex", "date-time", "uri", "idn-hostname", "ipv6", "uuid"])),
    _one_of("const default enum uniqueItems type required", VALUES),
)


def _holding(inner):
    nesting = st.one_of(
        _one_of("not if items contains propertyNames additionalProperties unevaluatedProperties", inner),
        _one_of("allOf anyOf oneOf prefixItems", st.lists(inner, min_size=1, max_size=2)),
        _one_of("properties patternProperties dependentSchemas", st.dictionaries(PATTERNS, inner, max_size=1)),
    )
    return st.lists(nesting | PLAIN, min_size=1, max_size=2).map(dict)


SCHEMAS = st.recursive(st.booleans() | PLAIN.map(lambda pair: dict([pair])), _holding, max_leaves=4)
# Every example shares one database.
many = settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow], max_examples=70)


@pytest.fixture
def send(admin_client, transactional_db, llm, woken, monkeypatch):
    monkeypatch.setattr(patterns, "MATCH_SECONDS", 0.02)
    monkeypatch.setattr(checking, "BASE_SECONDS", 0.1)

    def send(method, path, body):
        response = admin_client.generic(method, path, json.dumps(body), "application/json")
        assert response.status_code in (200, 201, 202, 400), response.text
        assert len(response.content) < 20_000
        return response

    send("POST", "/api/v1/agents/", {"name": "target", "provider": "openai", "model": "gpt-4o"})
    return send


@many
@given(schema=SCHEMAS, values=st.lists(VALUES, min_size=2, max_size=2))
def test_a_hostile_schema_is_refused_when_saved_or_else_can_be_applied(send, schema, values):
    whole = {"type": "object", "properties": {"x": schema}}
    if send("PATCH", "/api/v1/agents/target/", {"input_schema": whole}).status_code == 200:
        for value in values:
            assert "cannot be applied" not in send("POST", RUNS, {"agent": "target", "inputs": {"x": value}}).text


@many
@given(budget=BUDGETS, key=st.sampled_from(["max_tokens", "timeout", "temperature", "retries"]), number=NUMBERS)
def test_hostile_budgets_and_numbers_are_accepted_or_refused(send, budget, key, number):
    send("POST", RUNS, {"agent": "target", "task": "Go", "budget": budget})
    send("POST", RUNS, {"agent": "target", "task": "Go", "backend": {key: number}})
    send("POST", "/api/v1/trials/estimate/", {"agent": "target", "backends": ["openai"], "budget": budget})
    send("PATCH", "/api/v1/agents/target/", {"delegation_budget": budget, "options": {key: number}})


@pytest.mark.slow
def test_oversized_requests_are_refused_in_a_process_capped_at_1_gb():
    done = subprocess.run([sys.executable, "-m", "tests.support.oversized"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    answers = {answer["name"]: answer for answer in map(json.loads, done.stdout.splitlines())}
    assert "max_cost" in answers
    assert [name for name, answer in answers.items() if answer["status"] != 400] == []
    assert [name for name, answer in answers.items() if len(answer["error"]["message"]) > 1000] == []


@pytest.mark.parametrize("amount", [1e-12, 0.1 + 0.2, Decimal.from_float(0.1), "1E+3", 0])
def test_an_amount_that_came_from_a_float_is_kept(amount):
    assert Budget.parse(Budget(max_cost=amount).to_dict()).max_cost == Decimal(str(amount))


@pytest.mark.parametrize("amount", ["0e-100000000", "1e-101", "0e999999999"])
def test_an_amount_too_long_to_write_out_is_refused(amount):
    with pytest.raises(ConfigurationError, match=r"max_cost: .* at most 100 decimal places"):
        Budget(max_cost=amount)


def test_a_price_with_a_huge_exponent_is_refused_in_the_admin(admin_client):
    response = admin_client.post("/admin/agents_app/modelprofile/add/", {"pattern": "*", "input_price": "0e2000000000"})
    assert "Write it as a plain amount" in response.text
    assert not ModelProfile.objects.exists()


def test_a_run_pinned_to_a_schema_that_is_now_refused_can_still_be_cancelled(agent, llm, woken):
    run = runs.start(agent(), "Go")
    version = AgentVersion.objects.get()
    AgentVersion.objects.update(spec={**version.spec, "output_schema": {"$ref": "#"}})
    pinned_spec.cache_clear()
    try:
        assert runs.cancel(run).status == "cancelled"
    finally:
        pinned_spec.cache_clear()


def test_a_definition_file_that_is_nested_too_deeply_is_refused(load):
    with pytest.raises(ConfigurationError, match="nested more than 100 levels deep"):
        load(f'[[agents]]\nname = "deep"\noutput_schema.const{".a" * 300} = 1')


def test_the_search_for_code_gives_up_after_thirty_openings():
    assert find_code("```text\nx\n```\n" * 31 + "<code>print(1)</code>").code == ""


@pytest.mark.parametrize(
    ("depth", "status", "said"), [(100, 200, "more than 64 levels deep"), (900, 400, "Parse error")]
)
def test_mcp_arguments_that_are_nested_too_deeply_are_refused(api, person, load, llm, depth, status, said):
    load('agents = [{ name = "clerk", serve_mcp = true }]')
    call = {"name": "clerk", "arguments": nested(depth, "task")}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call})
    response = api(person("add_run")).post("/mcp", body, content_type="application/json", HTTP_ACCEPT="*/*")
    assert (response.status_code, said in response.text) == (status, True)
