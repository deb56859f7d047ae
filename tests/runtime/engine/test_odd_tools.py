"""Schemas, names and histories that a provider would refuse, through the real SDKs and the whole loop."""

import json
import re

import pytest

from agents_app import define_tool, runs, tool
from agents_app.runtime.history.rebuild_request import rebuild
from tests.support import schema_rules
from tests.support.formats import SERVED, every_format
from tests.support.model_server import error
from tests.support.runs import calls, open_approvals, outcomes
from tests.support.wire import Say, use

GEMINI = {"provider": "openai", "model": "gemini-3-flash", "options": {"endpoint": "chat_completions"}}
NODE = {"type": "object", "properties": {"below": {"type": "array", "items": {"$ref": "#/$defs/Node"}}}}
TREE = {"type": "object", "properties": {"top": {"$ref": "#/$defs/Node"}}, "$defs": {"Node": NODE}}
LINK = {"type": "object", "properties": {"url": {"type": "string", "format": "uri"}}, "required": ["url"]}


def echo(name, inputs, **settings):
    return define_tool(name, "Echo.", inputs=inputs, execute=lambda **given: given, **settings)


def sent_tools(turn):
    each = (tool.get("function", tool) for tool in turn.body["tools"])
    return {tool["name"]: {**tool, "schema": tool.get("parameters") or tool["input_schema"]} for tool in each}


def decided(run, action):
    return [each["subject"] for each in run.steps.get(number=2).decisions if each["action"] == action]


@pytest.mark.parametrize("served", [*SERVED.values(), GEMINI], ids=[*SERVED, "gemini"])
def test_a_tuple_is_sent_as_a_list_and_still_enforced(llm, agent, served):
    @tool(read_only=True)
    def plot(points: list[tuple[int, str]], extra: list) -> int:
        """Plot."""
        return len(points)

    llm.script(use("plot", points=[["a", "b"]], extra=[]), use("plot", points=[[1, "b"]], extra=[None]), "Done.")

    run = runs.run(agent(tools=[plot], **served), "Go.")

    assert [(each.error_code, each.result) for each in calls(run)] == [("invalid_arguments", None), ("", 1)]
    assert "tools" in decided(run, "translate")


@pytest.mark.parametrize("served", [SERVED["messages"], GEMINI], ids=["messages", "gemini"])
def test_only_the_provider_sees_an_alias(llm, agent, served):
    listing = echo("listing", {"page[size]": "integer", "$filter": "object"}, requires_approval=True)
    aliased = {"page_size": 5, "filter": {"page_size": "free-form"}}
    real = {"page[size]": 5, "$filter": {"page_size": "free-form"}}
    llm.script(Say(calls=[("listing", aliased)]), "Done.")

    run = runs.run(agent(tools=[listing], **served), "Go.")
    [approval] = open_approvals()
    assert approval.call.arguments == real
    runs.decide(approval, "approve")
    run = runs.finish(run)

    assert (run.output, calls(run)[0].result) == ("Done.", real)
    assert list(sent_tools(llm.turns[0])["listing"]["schema"]["properties"]) == ["page_size", "filter"]
    reply = next(each for each in llm.turns[1].body["messages"] if each["role"] == "assistant")
    echoed = json.loads(reply["tool_calls"][0]["function"]["arguments"]) if "tool_calls" in reply else None
    assert (echoed or reply["content"][0]["input"]) == aliased
    assert rebuild(run, 3).body == llm.turns[1].body


def test_aliases_are_read_back_when_the_model_adds_a_namespace(llm, agent):
    llm.script(lambda turn: use(f"default_api.{turn.tools[0]}", price_lt=5, price_gt=1), "Done.")

    run = runs.run(agent(tools=[echo("2fa", {"price<": "integer", "price>": "integer"})], **GEMINI), "Go.")

    assert [(each.name, each.result) for each in calls(run)] == [("2fa", {"price<": 5, "price>": 1})]
    assert decided(run, "repair") == ["2fa"]


def test_a_schema_with_too_many_options_to_write_out_is_told_in_words(llm, agent):
    country = {"oneOf": [{"const": f"c{number}", "title": f"Country {number}"} for number in range(120)]}

    runs.run(agent(tools=[echo("ship", {"to": country})], **GEMINI), "Go.")

    assert "Country 119" in sent_tools(llm.turns[0])["ship"]["description"]


def test_a_tool_whose_name_gemini_refuses_is_called_and_forced_under_an_alias(llm, agent):
    llm.script(lambda turn: use(turn.tools[0], code=1), "Done.")
    served = {**GEMINI, "options": {**GEMINI["options"], "tool_choice": "2fa"}}

    run = runs.run(agent(tools=[echo("2fa", {"code": "integer"})], **served), "Go.")

    alias = llm.turns[0].tools[0]
    assert alias[0].isalpha()
    assert llm.turns[0].body["tool_choice"]["function"]["name"] == alias
    assert llm.turns[1].body["messages"][-2]["tool_calls"][0]["function"]["name"] == alias
    assert [(each.name, each.result) for each in calls(run)] == [("2fa", {"code": 1})]


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "Invalid schema for function 'Odd': 'temperature' is not valid."),
        error(400, "Invalid value.", param="tools[1].function.parameters"),
        error(400, "tools.1.custom.input_schema: JSON schema is invalid."),
        error(400, "* GenerateContentRequest.tools[0].function_declarations[1].parameters.properties[a]: missing"),
        error(400, "Unable to submit request because `Odd` functionDeclaration `parameters.a` schema is wrong."),
    ],
)
def test_a_tool_that_is_refused_all_the_same_is_described_in_words_from_then_on(llm, agent, refusal):
    llm.first(refusal)
    llm.script(use("Odd", a="x"), use("Odd", a=1), "Done.")
    tools = [echo("plain", {"a": "integer"}), echo("Odd", {"a": "integer"})]

    run = runs.run(agent(tools=tools, options={"temperature": 0.5}), "Go.")

    assert decided(run, "self_correct") == ["schema:Odd"]
    assert [each.error_code for each in calls(run)] == ["invalid_arguments", ""]
    assert len(llm.turns) == 4
    for sent in map(sent_tools, llm.turns[1:]):
        assert (list(sent["plain"]["schema"]["properties"]), sent["Odd"]["schema"]["properties"]) == (["a"], {})
        assert '"integer"' in sent["Odd"]["description"]


def test_the_run_goes_on_without_a_tool_that_is_refused_in_every_form(llm, agent):
    def refusing(line):
        return lambda turn: error(400, "Invalid schema for function 'odd'.") if "odd" in turn.tools else line

    llm.script(refusing(Say(calls=[("odd", {}), ("plain", {})])), refusing("Done."))

    run = runs.run(agent(tools=[echo("plain", {}), echo("odd", {})]), "Go.")

    assert (run.output, decided(run, "drop_tool")) == ("Done.", ["odd"])
    assert [each.status for each in calls(run)] == ["failed", "succeeded"]


def test_many_refused_tools_do_not_use_up_the_corrections(llm, agent):
    def line(turn):
        typed = [name for name, each in sent_tools(turn).items() if "a" in each["schema"]["properties"]]
        return error(400, f"Invalid schema for function '{typed[0]}'.") if typed else "Done."

    llm.script(line)

    run = runs.run(agent(tools=[echo(f"t{number}", {"a": "integer"}) for number in range(30)]), "Go.")

    assert (run.output, len(llm.turns)) == ("Done.", 6)


@pytest.mark.parametrize(
    "refusal",
    [
        error(500, "JSON schema conversion failed:\nUnrecognized schema"),
        error(400, "json: cannot unmarshal array into Go struct field .tools.function.parameters.properties.type"),
    ],
)
def test_a_refusal_that_names_no_tool_puts_every_schema_in_words(llm, agent, refusal):
    llm.first(refusal)

    run = runs.run(agent(tools=[echo("odd", {"a": "integer"})]), "Go.")

    assert (run.output, decided(run, "self_correct")) == ("Done.", ["schema:*"])


def test_a_description_is_cut_to_the_length_that_the_provider_names(llm, agent):
    said = "Invalid 'tools[0].function.description': string too long. Expected a string with maximum length 1024."
    llm.first(error(400, said))

    run = runs.run(agent(tools=[define_tool("wordy", "x" * 2000, inputs={}, execute=lambda: 1)]), "Go.")

    assert (run.output, sent_tools(llm.turns[1])["wordy"]["description"]) == ("Done.", "x" * 1024)


def test_read_result_does_not_take_an_agent_over_the_most_tools_that_openai_allows(llm, agent):
    runs.run(agent(tools=[echo(f"t{number}", {}) for number in range(127)]), "Go.")

    assert len(llm.turns[0].tools) == 128


@pytest.mark.parametrize(
    ("served", "model", "schema", "wrong", "right"),
    [
        (SERVED["responses"], "gpt-5.4", LINK, {"url": "not a link"}, {"url": "https://example.com/"}),
        (SERVED["messages"], "claude-sonnet-5-5", TREE, {"top": {"below": [1]}}, {"top": {"below": [{}]}}),
    ],
)
def test_what_a_provider_cannot_enforce_of_an_output_schema_is_enforced_here(
    llm, agent, served, model, schema, wrong, right
):
    llm.script(json.dumps(wrong), json.dumps(right))

    run = runs.run(agent(output_schema=schema, model=model, **served), "Go.")

    assert (run.output, len(llm.turns)) == (right, 2)
    assert "format" not in llm.turns[0].body.get("output_config", {})
    if sent := llm.turns[0].body.get("text", {}).get("format"):
        schema_rules.openai_output(sent["schema"], sent["strict"])


@every_format
def test_a_thread_that_another_model_began_is_fitted_to_mistrals_ids_and_order(llm, agent, served):
    llm.script(Say(calls=[("plain", {})]), use("final_answer", answer="First."), "Second.")
    helper = agent(tools=[echo("plain", {})], **served)
    first = runs.run(helper, "Go.")
    backend = {"provider": "openai", "model": "mistral-large-latest", "endpoint": "chat_completions"}

    run = runs.run(helper, "Again.", thread=first.thread, backend=backend)

    sent = [each for each in llm.turns[-1].body["messages"] if each["role"] != "system"]
    assert (run.output, outcomes(first)[0]) == ("Second.", ("plain", "succeeded"))
    assert [each["role"] for each in sent] == ["user", "assistant", "tool", "assistant", "tool", "assistant", "user"]
    assert all(re.fullmatch("[A-Za-z0-9]{9}", each["tool_call_id"]) for each in sent if each["role"] == "tool")
