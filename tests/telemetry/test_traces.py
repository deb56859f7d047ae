"""The spans of runs, through a host's own tracer provider."""

import json
import threading

import pytest
from django.db import connection, transaction
from opentelemetry import trace
from opentelemetry.sdk.trace import SynchronousMultiSpanProcessor, sampling

from agents_app import CodeAgent, ToolError, delegate_to, runs, tool
from agents_app.runtime.engine.commits import fast_path
from tests.cascades.conftest import SORTER, says
from tests.support.commits import Crash, commits
from tests.support.loopback import until
from tests.support.model_server import error
from tests.support.runs import expire_leases, fresh, open_approvals, work_off
from tests.support.traces import outline
from tests.support.wire import Say, use
from tests.telemetry.conftest import PLAIN, Host


@pytest.fixture
def boss(agent, llm):
    """Makes an agent that delegates once to a clerk, who makes one call."""

    def make(function, **flags):
        llm.script(use("clerk", task="Look."), "Done.", model="boss")
        llm.script(use("look"), "Found.", model="clerk")
        clerk = agent("clerk", tools=[tool(function, name="look", description="Looks.", **flags)])
        return agent("boss", delegations=[delegate_to(clerk)])

    return make


def test_a_tree_is_one_trace_below_the_hosts_span_across_a_wait_and_a_retry(host, boss, llm):
    agent = boss(lambda: host.tracer.start_span("GET").end(), requires_approval=True)
    llm.first(error(500, "Busy.", {"retry-after": "0"}))
    with host.tracer.start_as_current_span("view"):
        run = runs.start(agent, "Go.")
    runs.finish(run)

    with host.tracer.start_as_current_span("another view") as unrelated:
        runs.decide(open_approvals()[0], "approve")
        assert runs.finish(run).status == "succeeded"

    assert outline([span for span in host.spans if span.name != unrelated.name]) == [
        "view",
        "  invoke_agent boss",
        "    chat boss !model_error",
        "    chat boss",
        "    execute_tool clerk",
        "      invoke_agent clerk",
        "        chat clerk",
        "        execute_tool look",
        "          GET",
        "        chat clerk",
        "    chat boss",
    ]
    events = [event.name for event in host.one("invoke_agent clerk").raw.events]
    assert events == ["queued", "running", "waiting", "queued", "running"]


def test_spans_carry_the_conventions_attributes_and_the_runs_times(host, agent, llm):
    llm.script(Say(calls=[("look", {})], cached=40), "Done.")
    run = runs.run(agent(model="gpt-4o", tools=[tool(lambda: 1, name="look", description="Looks.")]), "Go.")

    own = {"gen_ai.agent.name": "helper", "gen_ai.conversation.id": run.thread, "agents.run.id": str(run.pk)}
    model = {"gen_ai.provider.name": "openai", "gen_ai.request.model": "gpt-4o"}
    chat, whole = host.one("chat gpt-4o"), host.one("invoke_agent helper")
    assert chat.attributes.pop("agents.cost") > 0
    assert chat.attributes == own | model | {
        "gen_ai.operation.name": "chat",
        "gen_ai.response.finish_reasons": ["tool_call"],
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 10,
        "gen_ai.usage.cache_read.input_tokens": 40,
        "gen_ai.usage.cache_creation.input_tokens": 0,
        "server.address": "127.0.0.1",
        "server.port": int(llm.url.rpartition(":")[2]),
    }
    assert host.one("execute_tool look").attributes == own | {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "look",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": str(run.tool_calls.get().pk),
        "agents.call.attempt": 1,
    }
    assert whole.attributes == own | model | {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.version": run.version_id,
        "gen_ai.usage.input_tokens": 200,
        "gen_ai.usage.output_tokens": 20,
        "agents.cost": float(run.cost),
        "agents.run.status": "succeeded",
    }
    assert (chat.raw.kind, whole.raw.kind) == (chat.raw.SPAN_KIND_CLIENT, chat.raw.SPAN_KIND_INTERNAL)
    seconds = (whole.raw.start_time_unix_nano / 1e9, whole.raw.end_time_unix_nano / 1e9)
    assert seconds == pytest.approx((run.created_at.timestamp(), run.finished_at.timestamp()), abs=1e-5, rel=0)


def test_each_resume_adds_a_span_below_the_first_and_repeats_none(host, boss, llm):
    agent = boss(lambda: 1)
    llm.script(use("clerk", task="Look."), error(401, "No."), model="boss")
    run = runs.run(agent, "Go.")
    runs.finish(runs.resume(run))
    llm.script("Done.", model="boss")
    assert runs.finish(runs.resume(run)).status == "succeeded"

    code = run.error_code
    assert [line for line in outline(host.spans) if "clerk" not in line and "look" not in line] == [
        f"invoke_agent boss !{code}",
        "  chat boss",
        f"  chat boss !{code}",
        f"  invoke_agent boss !{code}",
        f"    chat boss !{code}",
        "  invoke_agent boss",
        "    chat boss",
    ]


def erase(run):
    runs.erase(thread=run.thread)


@pytest.mark.parametrize("stop", [runs.cancel, erase, transaction.atomic(erase)], ids=["cancel", "erase", "atomic"])
def test_a_tree_that_is_stopped_while_it_waits_is_whole(host, boss, stop):
    stop(runs.run(boss(lambda: 1, requires_approval=True), "Go."))

    assert outline(host.spans) == [
        "invoke_agent boss",
        "  chat boss",
        "  execute_tool clerk !interrupted",
        "    invoke_agent clerk",
        "      chat clerk",
    ]
    assert host.one("invoke_agent clerk").attributes["agents.run.status"] == "cancelled"


def test_drafts_hang_under_their_run_and_an_audit_has_its_own_trace(host, load, llm):
    load(SORTER.format(url=llm.url, more="audit = 1.0"))
    llm.script(says("a"))
    with host.tracer.start_as_current_span("view"):
        run = runs.run("sorter", "Go.", backend="thrifty")
        work_off()

    own = [span for span in host.spans if span.trace == host.one("view").trace]
    assert sorted(outline(own)) == [
        "      chat claude-haiku-4-5",
        "      chat gpt-4o-mini",
        "    invoke_agent sorter",
        "    invoke_agent sorter",
        "  invoke_agent sorter",
        "view",
    ]
    audit = [span for span in host.spans if span not in own]
    assert outline(audit) == ["invoke_agent sorter", "  chat gpt-4o"]
    assert audit[-1].attributes["agents.run.origin"] == str(run.pk)


def test_a_call_that_hangs_has_a_span_that_ends_at_its_timeout(host, agent, llm):
    release = threading.Event()
    hang = tool(lambda: release.wait(60), name="hang", description="Hangs.", read_only=True, timeout=0.5)
    llm.script(use("hang"), "Done.")
    run = runs.run(agent(tools=[hang]), "Go.")
    before = outline(host.spans)
    release.set()
    until(lambda: all(each["late_outcome"] for each in run.tool_calls.get().unsettled_attempts))
    until(lambda: run.tool_calls.get().late_outcome)

    assert before == outline(host.spans) == [*PLAIN, *["  execute_tool hang !timeout"] * 2, "  chat helper"]


def test_the_trace_is_whole_whichever_commit_the_worker_dies_before(host, boss):
    agent = boss(lambda: host.tracer.start_span("GET").end(), read_only=True)
    run = runs.start(agent, "Go.")
    with commits() as count:
        work_off()
    for number in range(1, count[0] + 1):
        host.exporter.clear()
        run = runs.start(agent, "Go.")
        with pytest.raises(Crash), commits(number):
            work_off()
        expire_leases()
        work_off()

        assert fresh(run).status == "succeeded"
        # This exporter sends at once. So a call that had ended unrecorded comes again, as lost, with the same id.
        lines = outline(list({span.id: span for span in host.spans}.values()))
        assert (lines[0], lines.count("    invoke_agent clerk")) == ("invoke_agent boss", 1)


def test_commits_that_miss_the_fast_path_repeat_no_span(host, boss, request, monkeypatch):
    if not request.config.getoption("--postgres"):
        pytest.skip("run with --postgres")
    missed = []

    def miss(tree):
        missed.append(tree.root.status)
        raise fast_path.Missed

    monkeypatch.setattr(fast_path, "_commit", miss)
    monkeypatch.setattr(fast_path, "_MOST_SKIPPED", 0)
    runs.start(boss(lambda: 1), "Go.")
    work_off()
    assert "succeeded" in missed
    assert len(outline(host.spans)) == 8


def test_the_calls_of_a_block_of_code_have_one_span_each_across_a_wait(host, agent, llm):
    tools = [tool(lambda: 1, name="look"), tool(lambda: "MARK", name="pay", requires_approval=True)]
    members = {"name": "coder", "provider": "openai", "model": "coder", "tools": tools}
    coder = type("Coder", (CodeAgent,), members | {"delegations": [delegate_to(agent())]})
    llm.script("```python\nlook()\npay()\nfinal_answer(helper(task='MARK'))\n```", model="coder")
    run = runs.run(coder, "Go.")
    assert [span.name for span in host.spans] == ["chat coder", "execute_tool look"]

    runs.decide(open_approvals()[0], "approve")
    assert runs.finish(run).status == "succeeded"
    below = ["chat coder", "execute_tool look", "execute_tool pay", "execute_tool helper"]
    below += [f"  {line}" for line in PLAIN]
    assert outline(host.spans) == ["invoke_agent coder", *(f"  {line}" for line in below)]
    assert "MARK" not in host.text


def test_a_run_that_was_started_with_tracing_off_is_traced_by_its_worker(monkeypatch, boss, woken):
    run = runs.start(boss(lambda: 1), "Go.")
    host = Host(monkeypatch)
    runs.finish(run)
    assert (run.trace, len(outline(host.spans))) == (None, 8)


def test_a_branch_joins_its_own_caller(host, agent):
    run = runs.run(agent(), "Go.")
    host.exporter.clear()
    with host.tracer.start_as_current_span("view"):
        runs.finish(runs.branch(run, 1))
    assert outline(host.spans) == ["view", "  invoke_agent helper", "    chat helper"]


def test_a_start_that_is_rolled_back_leaves_no_span(host, agent):
    with transaction.atomic():
        runs.cancel(runs.start(agent(), "Go."))
        transaction.set_rollback(True)
    assert host.spans == []


def test_the_sampler_decides_once_for_a_whole_tree(monkeypatch, boss, woken):
    class EverySecond(sampling.Sampler):
        asked = 0

        def should_sample(self, *arguments, **named):
            self.asked += 1
            return (sampling.ALWAYS_OFF if self.asked % 2 else sampling.ALWAYS_ON).should_sample(*arguments, **named)

        def get_description(self):
            return "every second"

    host = Host(monkeypatch, sampling.ParentBased(sampler := EverySecond()))
    agent = boss(lambda: host.tracer.start_span("GET").end())
    runs.run(agent, "Go.")
    assert host.spans == []
    runs.run(agent, "Go.")
    assert (len(outline(host.spans)), sampler.asked) == (9, 2)


def test_a_tracer_that_is_not_the_sdks_gives_a_flat_but_connected_trace(host, boss, monkeypatch):
    class Wrapped(trace.Tracer):
        start_span, start_as_current_span = host.tracer.start_span, host.tracer.start_as_current_span

    monkeypatch.setattr(host.provider, "get_tracer", lambda *names: Wrapped())
    runs.run(boss(lambda: 1), "Go.")
    below = ["chat boss", "chat clerk", "execute_tool look", "chat clerk", "chat boss"]
    assert outline(host.spans) == ["invoke_agent boss", *(f"  {name}" for name in below)]


@pytest.mark.parametrize("method", ["on_start", "on_end", "should_sample"])
def test_a_processor_or_sampler_that_raises_harms_no_run(monkeypatch, boss, woken, caplog, method):
    def broken(*arguments, **options):
        raise RuntimeError("Broken.")

    # The SDK guards the processors that are added to it, but not the one that holds them.
    part = type("Broken", (SynchronousMultiSpanProcessor,), {method: broken})()
    Host(monkeypatch, **{"sampler" if method == "should_sample" else "active_span_processor": part})
    made = []
    run = runs.run(boss(lambda: made.append(1)), "Go.")

    assert (run.output, made) == ("Done.", [1])
    assert [record.message for record in caplog.records] == ["Tracing failed, so spans are missing."]


@pytest.fixture
def talkative(agent, llm, monkeypatch):
    """Makes runs in which every kind of text holds MARK, an address and a secret."""
    monkeypatch.setenv("AGENTS_SECRET_KEY", 'hunter"2-hunter2')

    def said(what):
        return f'MARK-{what} {what}@example.com hunter"2-hunter2'

    def look(query: str):
        """Looks."""
        return said("result")

    def fail():
        """Fails."""
        raise ToolError(said("failure"), code="MARK as a code")

    def run(**attributes):
        calls = [("look", {"query": "MARK-argument"}), ("fail", {}), ("MARK_unknown", {})]
        llm.script(Say(calls=calls, thinking="THOUGHT"), said("report"), model="clerk")
        llm.script(Say(calls=[("clerk", {"task": "MARK-brief"})], call_id="MARK_id"), said("answer"), model="boss")
        llm.script(error(401, 'MARK-refusal hunter"2-hunter2'), model="helper")
        clerk = agent("clerk", tools=[tool(look), tool(fail)], **attributes)
        boss = agent("boss", delegations=[delegate_to(clerk)], **attributes)
        assert runs.run(boss, said("task"), inputs={"a": said("input")}).status == "succeeded"
        assert runs.run(agent(), "Go.").status == "failed"

    return run


def test_no_text_is_exported_by_default(host, talkative):
    talkative()
    assert "execute_tool fail !_OTHER" in [span.label for span in host.spans]
    assert "MARK" not in host.text


def test_text_is_exported_on_request_as_guards_and_masking_left_it(host, talkative, settings):
    settings.AGENTS = {"TRACES": "content"}
    talkative(guards=["redact_emails"])

    kinds = ["task", "input", "brief", "argument", "result", "failure", "report", "answer", "refusal"]
    assert [kind for kind in kinds if f"MARK-{kind}" not in host.text] == []
    assert [hidden for hidden in ("example.com", "hunter", "THOUGHT") if hidden in host.text] == []
    [answer] = json.loads(host.one("invoke_agent boss").attributes["gen_ai.output.messages"])
    assert answer["parts"] == [{"type": "text", "content": "MARK-answer [email address] [secret]"}]


def test_long_text_is_cut_and_messages_stay_json(host, agent, settings):
    settings.AGENTS = {"TRACES": "content"}
    runs.run(agent(), "é" * 50_000)
    [task] = json.loads(host.one("chat helper").attributes["gen_ai.input.messages"])
    assert task == {"role": "user", "parts": [{"type": "text", "content": "é" * 10_000 + "..."}]}


def test_an_erasure_exports_no_text_of_its_own(host, boss, settings):
    settings.AGENTS = {"TRACES": "content"}
    run = runs.run(boss(lambda: 1, requires_approval=True), "MARK")
    host.exporter.clear()
    runs.erase(thread=run.thread)
    assert host.one("invoke_agent boss")
    assert "MARK" not in host.text


def test_tracing_makes_no_query_when_off_and_three_for_a_tree_when_on(monkeypatch, boss, woken, settings):
    def queries():
        count = []
        run = runs.start(agent, "Go.")
        with connection.execute_wrapper(lambda execute, *query: count.append(1) or execute(*query)):
            work_off()
        return len(count), fresh(run).trace

    agent = boss(lambda: 1)
    queries()
    without, stored = queries()
    assert stored is None
    host = Host(monkeypatch)
    settings.AGENTS = {"TRACES": "off"}
    assert (queries(), host.spans) == ((without, None), [])
    settings.AGENTS = {}
    assert queries()[0] == without + 3
