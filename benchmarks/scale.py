"""Pages, the sweep and the claim, with 100,000 runs."""

from .rig import Ours, Rig, task
from .speed import page_milliseconds

_PAGES = ("/runs/", "/runs/?status=failed", "/runs/inbox/", "/api/v1/runs/", "/api/v1/runs/?status=cancelled")
_PAGES_OF_THE_ADMIN = ("run/", "run/?status__exact=failed", "usage/")
_SWEEP = (
    "import timeit; from agents_app.workers import sweeper; print(sorted(timeit.repeat(sweeper.sweep, number=1))[2])"
)
# The runs are spread over 20 agents and the 30 days that the usage page shows. One in 20 has failed.
_RUN = {
    "id": "copy.id",
    "root_id": "copy.id",
    "thread": "copy.id",
    "agent": "'agent' || n % 20",
    "status": "CASE WHEN n % 20 = 7 THEN 'failed' ELSE 'succeeded' END",
    "created_at": "created_at - n * interval '25 s'",
    "finished_at": "finished_at - n * interval '25 s'",
}
_QUEUED = {"status": "'queued'", "finished_at": "NULL", "due_at": "now()", "lane": "(n % {users})::text"}
_QUEUED["priority"] = "CASE WHEN n % 10 = 0 THEN 'normal' ELSE 'bulk' END"
_CLAIM = """
import statistics, timeit
from agents_app.runtime.state import run_queue
from agents_app.runtime.infra import worker_health
def claim():
    assert run_queue.claim_next(run_queue.Slots("bench", 200))
print(*(statistics.median(timeit.repeat(each, number=1, repeat=51)) * 1000 for each in (claim, worker_health.report)))
"""


def scale(rig: Rig) -> None:
    ours = Ours(rig)
    ours.run(task(7))
    ours.query("CREATE TABLE copy AS SELECT gen_random_uuid() AS id, n FROM generate_series(1, 99999) n")
    _multiply(ours, "run", _RUN)
    _multiply(ours, "step", {"id": "gen_random_uuid()", "run_id": "copy.id"})
    ours.query("VACUUM ANALYZE")
    [[runs, steps]] = ours.query("SELECT (SELECT count(*) FROM agents_app_run), count(*) FROM agents_app_step")
    print(f"With {runs:,} runs and {steps:,} steps:")
    for path in (*_PAGES, "/api/v1/threads/", *(f"/admin/agents_app/{each}" for each in _PAGES_OF_THE_ADMIN)):
        print(f"  {path:<48} {page_milliseconds(ours, path):4.0f} ms")
    print(f"  {'The sweep':<48} {float(ours.site.manage('shell', '-v0', '-c', _SWEEP).stdout) * 1000:4.0f} ms")


def claims(rig: Rig) -> None:
    for count, users in ((1000, 1), (100_000, 1), (100_000, 1000)):
        ours = Ours(rig)
        ours.run(task(0))
        ours.site.signal(ours.process)
        ours.query(f"CREATE TABLE copy AS SELECT gen_random_uuid() AS id, n FROM generate_series(1, {count}) n")
        _multiply(ours, "run", _RUN | {name: value.format(users=users) for name, value in _QUEUED.items()})
        ours.query("VACUUM ANALYZE")
        claim, health = map(float, ours.site.manage("shell", "-v0", "-c", _CLAIM).stdout.split())
        print(f"{count:>7,} queued, of {users:>5,} users: a claim takes {claim:.0f} ms, and /healthz {health:.0f} ms")


def _multiply(ours: Ours, table: str, changes: dict[str, str]) -> None:
    """Copy the one real run's rows for each row of `copy`."""
    found = ours.query(
        "SELECT column_name FROM information_schema.columns WHERE table_name = %s", f"agents_app_{table}"
    )
    values = {name: changes.get(name, f'real."{name}"') for [name] in found}
    names = ", ".join(f'"{name}"' for name in values)
    table = f"agents_app_{table}"
    ours.query(f"INSERT INTO {table} ({names}) SELECT {', '.join(values.values())} FROM {table} real, copy")
