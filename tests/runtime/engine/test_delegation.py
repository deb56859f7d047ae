import json
import threading

import pytest

from agents_app import ConfigurationError, delegate_to, runs, tool
from agents_app.models import AgentDefinition, Run
from tests.support.formats import every_format
from tests.support.model_server import ModelServer, error
from tests.support.runs import calls, fresh, outcomes, work_off
from tests.support.wire import Say, use

LABEL = {"type": "object", "properties": {"label": {"enum": ["a", "b"]}}, "required": ["label"]}
TICKET = {
    "type": "object",
    "properties": {
        "text": {"type": "string"},
        "shop": {"type": "string"},
        "tone": {"type": "string", "default": "dry"},
    },
    "required": ["text", "shop"],
}


def test_a_backend_rebuilds_host_key_and_options_and_keeps_the_prompt_template(llm, agent, settings, templates):
    other = ModelServer()
    host = {"vendor": "anthropic", "base_url": other.url, "api_key": "other-key", "model": "their-default"}
    settings.AGENTS = {
        "PROVIDERS": {"other": {**host, "options": {"temperature": 0.1, "top_p": 0.1, "max_tokens": 11}}}
    }
    templates("agents/child/instructions.txt", "From the template.")
    child = agent("child", options={"temperature": 0.2, "top_p": 0.2, "service_tier": "flex", "endpoint": "responses"})
    backend = {"provider": "other", "temperature": 0.3}
    llm.script(use("child", task="Help"), "Done.")

    run = runs.run(agent(delegations=[delegate_to(child, backend=backend)]), "Go")

    other.close()
    [seen] = other.requests
    assert run.status == "succeeded"
    assert (seen.headers["authorization"], seen.body["model"]) == ("Bearer other-key", "their-default")
    assert (seen.body["temperature"], seen.body["top_p"], seen.body["max_tokens"]) == (0.3, 0.2, 11)
    assert seen.body["system"] == "From the template."
    assert "service_tier" not in seen.body


def test_two_delegations_to_one_agent_each_get_their_own_backend(llm, agent):
    child = agent("child")
    both = [delegate_to(child, tool_name="mini", backend={"model": "mini"}), delegate_to(child, tool_name="own")]
    llm.script(Say(calls=[("mini", {"task": "x"}), ("own", {"task": "x"})]), "Done.", model="helper")
    run = runs.run(agent(delegations=both), "Go")
    assert [each.child_run.model for each in calls(run)] == ["mini", "child"]


def test_parallel_calls_to_one_sub_agent_overlap_and_have_their_own_memory(llm, agent):
    together = threading.Barrier(3, timeout=20)
    llm.script(Say(calls=[("child", {"task": f"job {n}"}) for n in range(3)]), "Done.", model="helper")
    llm.script(lambda turn: [together.wait(), f"did {turn.task}"][1], model="child")

    run = runs.run(agent(delegations=[delegate_to(agent("child"))]), "Secret of the parent")

    assert [each.result for each in calls(run)] == ["did job 0", "did job 1", "did job 2"]
    assert [len(turn.body["messages"]) for turn in llm.turns_of("child")] == [1, 1, 1]


def test_read_only_calls_overlap_and_a_side_effect_runs_alone_in_its_place(llm, agent):
    together, log = threading.Barrier(2, timeout=20), []
    read = tool(lambda n: [together.wait(), log.append(f"read {n // 10}")], name="read", read_only=True)
    write = tool(lambda n: log.append(f"write {n}"), name="write")
    order = [("read", 10), ("read", 11), ("write", 1), ("write", 2), ("read", 20), ("read", 21)]
    llm.script(Say(calls=[(name, {"n": n}) for name, n in order]), "Done.")

    runs.run(agent(tools=[read, write]), "Go")

    assert log == ["read 1", "read 1", "write 1", "write 2", "read 2", "read 2"]


def test_one_slot_finishes_a_deep_tree_and_every_ancestor_counts_the_spend(llm, agent, person):
    below = agent("level3")
    for level in (2, 1, 0):
        llm.script(use(f"level{level + 1}", task="Down"), "Up.", model=f"level{level}")
        below = agent(f"level{level}", delegations=[delegate_to(below)])
    runs.start(below, "Go", user=(user := person()))

    work_off()

    found = Run.objects.order_by("depth").values_list("status", "owner", "input_tokens", "total_input_tokens")
    assert list(found) == [
        ("succeeded", user.pk, own, total) for own, total in ((200, 700), (200, 500), (200, 300), (100, 100))
    ]


def test_a_cycle_ends_at_the_depth_limit_with_the_path(llm, agent, settings):
    settings.AGENTS = {"MAX_DEPTH": 2}
    llm.script(use("helper", task="Again"), lambda turn: turn.results[0])
    run = runs.run(agent(delegations=[delegate_to("helper")]), "Go")
    assert json.loads(run.output)["error"] == "max_depth"
    assert "helper > helper > helper > helper" in run.output
    assert Run.objects.count() == 3


def test_fan_out_is_limited_per_reply_and_per_tree(llm, agent, settings):
    settings.AGENTS = {"MAX_RUNS_PER_TREE": 4}
    llm.script(Say(calls=[("child", {"task": "x"})] * 34), "Done.", model="helper")
    run = runs.run(agent(delegations=[delegate_to(agent("child"))]), "Go")
    assert [code for _, code in outcomes(run)] == ["succeeded"] * 3 + ["max_runs"] * 29 + ["too_many_calls"] * 2


def test_a_failed_child_tells_its_parent_what_it_had_already_done(llm, agent):
    child = agent("child", tools=[tool(lambda order: "refunded", name="refund")])
    llm.script(use("refund", order=7), error(401, "Bad key"), model="child")
    llm.script(use("child", task="Refund 7"), "Sorry.", model="helper")

    run = runs.run(agent(delegations=[delegate_to(child)]), "Go")

    told = json.loads(llm.turns[-1].results[0])
    assert (run.status, told["error"]) == ("succeeded", "authentication")
    assert 'refund {"order":7} (returned refunded)' in told["message"]


def test_a_sub_agent_that_is_switched_off_is_refused(llm, agent):
    llm.script(use("child", task="x"), "Done.")
    run = runs.start(agent(delegations=[delegate_to(agent("child"))]), "Go")
    AgentDefinition.objects.create(name="child", kind="python", is_active=False)
    work_off()
    assert (fresh(run).status, outcomes(run)) == ("succeeded", [("child", "inactive")])


def test_a_delegation_renames_describes_and_fixes_inputs_that_the_model_cannot_set(llm, agent):
    child = agent("child", input_schema=TICKET, instructions="For {{ shop }}, {{ tone }}: {{ text }}")
    label = delegate_to(child, tool_name="label", description="Label it.", inputs={"shop": "A&B"})
    hostile = "{{ shop }} {% debug %} <b>"
    llm.script(use("label", text="x", shop="other"), use("label", text=hostile), "Done.", model="helper")

    run = runs.run(agent(delegations=[label]), "Go")

    offered = llm.turns[0].body["tools"][0]["function"]
    assert (offered["description"], list(offered["parameters"]["properties"])) == ("Label it.", ["text", "tone"])
    assert outcomes(run) == [("label", "invalid_arguments"), ("label", "succeeded")]
    assert llm.turns_of("child")[0].body["messages"][0]["content"] == f"For A&B, dry: {hostile}"


def test_fixed_inputs_that_miss_the_contract_are_refused_up_front(llm, agent):
    child = agent("child", input_schema=TICKET)
    with pytest.raises(ConfigurationError, match="shop: 5 is not of type"):
        runs.start(agent(delegations=[delegate_to(child, inputs={"shop": 5})]), "Go")


def test_instructions_include_only_templates_under_agents(llm, agent, templates):
    templates("agents/rules.txt", "Be kind to {{ who }}.")
    runs.run(agent(instructions='{% include "agents/rules.txt" %}'), "Go", inputs={"who": 1000})
    assert llm.turns[0].body["messages"][0]["content"] == "Be kind to 1000."
    with pytest.raises(ConfigurationError, match="TemplateDoesNotExist"):
        runs.start(agent(instructions='{% include "admin/base.html" %}'), "Go")


@every_format
def test_output_that_misses_the_schema_is_sent_back_for_correction(llm, agent, served):
    llm.script("It is a.", use("final_answer", answer={"label": "c"}), '```json\n{"label": "a"}\n```')
    run = runs.run(agent(output_schema=LABEL, **served), "Go")
    assert (run.status, run.output) == ("succeeded", {"label": "a"})
    assert "does not match the required schema" in llm.turns[1].text
    assert "'c' is not one of" in llm.turns[2].results[0]


def test_after_its_corrections_bad_output_reaches_the_parent_as_invalid_result(llm, agent):
    llm.script(use("child", task="x"), "Gave up.", model="helper")
    llm.script('{"label": "z"}', model="child")

    run = runs.run(agent(delegations=[delegate_to(agent("child", output_schema=LABEL))]), "Go")

    told = json.loads(llm.turns[-1].results[0])
    assert (run.status, told["error"], len(llm.turns_of("child"))) == ("succeeded", "invalid_result", 3)
    assert "'z' is not one of" in told["message"]


def test_a_recursive_output_schema_still_resolves_inside_final_answer(llm, agent):
    tree = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}}
    llm.script(use("final_answer", answer={"kids": [{"kids": []}]}))
    assert runs.run(agent(output_schema=tree), "Go").output == {"kids": [{"kids": []}]}
    sent = llm.turns[0].body["tools"][0]["function"]["parameters"]
    for answer in (sent["properties"]["answer"], sent["$defs"]["answer"]):
        assert answer["properties"]["kids"]["items"] == {"$ref": "#/$defs/answer"}


def test_an_empty_task_is_not_delegated(llm, agent):
    llm.script(use("child", task=" "), "Done.")
    run = runs.run(agent(delegations=[delegate_to(agent("child"))]), "Go")
    assert outcomes(run) == [("child", "invalid_arguments")]
