"""Runs that their caller executes."""

import threading

from agents_app import delegate_to, runs, signals, tool
from agents_app.workers import inline
from tests.support.wire import Say, use


def test_a_run_that_a_tool_or_a_receiver_starts_wakes_a_worker_at_once(llm, agent, woken):
    started, other = [], agent("other")
    signals.run_finished.connect(lambda **details: started.append(runs.start(other, "After").pk), weak=False)
    llm.script(use("hand_on"), "Done.")
    runs.run(agent(tools=[tool(lambda: started.append(runs.start(other, "During").pk), name="hand_on")]), "Go")
    assert (woken, len(started)) == (started, 2)


def test_a_wide_tree_uses_a_bounded_number_of_threads(llm, agent, monkeypatch):
    monkeypatch.setattr(inline, "MAX_THREADS", 3)
    together, counts = threading.Barrier(3, timeout=30), []

    def answer(turn):
        together.wait()
        counts.append(sum(thread.name.startswith("run ") for thread in threading.enumerate()))
        return "Done."

    llm.script(Say(calls=[("child", {"task": str(n)}) for n in range(9)]), "All done.", model="helper")
    llm.script(answer, model="child")
    run = runs.run(agent(delegations=[delegate_to(agent("child"))]), "Go")
    assert (run.output, max(counts)) == ("All done.", 3)


def test_a_run_that_comes_to_wait_for_a_person_is_then_the_workers(llm, agent, woken):
    llm.script(use("pay"))
    run = runs.run(agent(tools=[tool(lambda: 1, name="pay", requires_approval=True)]), "Go")
    runs.decide(run.approvals.get(), "approve")
    assert woken == [run.pk]


def test_four_callers_finish_on_a_pool_of_four(site, postgres, migrated_template, llm):
    (site.folder / "small.py").write_text(
        "from agentsite.settings import *\nDATABASES['default']['OPTIONS']['pool'] = True"
    )
    site.environment |= {"DATABASE_URL": postgres.url(postgres.new_database(migrated_template)), **llm.environment}
    site.environment["PYTHONPATH"] += f":{site.folder}"
    site.load('[[agents]]\nname = "a"')
    together = threading.Barrier(4, timeout=25)
    llm.script(lambda turn: [together.wait(), "Done."][1])
    script = (
        "from concurrent.futures import ThreadPoolExecutor; from agents_app import runs\n"
        "print(*(run.status for run in ThreadPoolExecutor(4).map(runs.run, 'aaaa', 'gggg')))"
    )
    assert site.manage("shell", "-v0", "--settings=small", "-c", script).stdout.split() == ["succeeded"] * 4
