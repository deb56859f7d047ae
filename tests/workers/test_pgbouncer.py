"""Runs behind PgBouncer in transaction mode."""

from tests.support.services import PgBouncer
from tests.support.site import Site
from tests.support.wire import use

AGENT = """
from agents_app import ToolCallingAgent, tool

@tool(read_only=True)
def look(n: int) -> int:
    return n

class Helper(ToolCallingAgent):
    name, provider, model, tools = "helper", "openai", "helper", [look]
"""


def test_runs_commit_without_the_lock_and_prepare_nothing(postgres, migrated_template, llm, tmp_path):
    name, bouncer = postgres.new_database(migrated_template), PgBouncer(postgres)
    site = Site(tmp_path, DATABASE_URL=bouncer.url(name))
    llm.script(*(use("look", n=n) for n in range(6)), "Done.")
    script = """
from concurrent.futures import ThreadPoolExecutor
from agents_app import accounts, runs
from agents_app.runtime.engine import loop
from agents_app.runtime.engine.commits.commit import Commit

accounts.set_limit("org", max_tokens=10**9)
started = [runs.start(Helper, "Go", account="org", budget={"max_tokens": 10**6}) for _ in range(4)]
locked, real = [], Commit._with_lock
Commit._with_lock = lambda commit: (locked.append(1), real(commit))
list(ThreadPoolExecutor(4).map(loop.advance, [run.pk for run in started]))
print({type(run).objects.get(pk=run.pk).output for run in started}, len(locked) < 20)
"""
    try:
        (tmp_path / "script.py").write_text(AGENT + script)
        done = site.manage("shell", "-v0", "-c", "import runpy; runpy.run_path('script.py')")
        assert done.stdout.strip() == "{'Done.'} True", done.stderr
        # The pool has one server connection, so this sees what every client left on it.
        assert site.query("SELECT name FROM pg_prepared_statements") == []
    finally:
        site.close()
        bouncer.close()
