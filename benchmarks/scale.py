"""Pages and the sweep, with 100,000 runs and a million steps."""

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


def _multiply(ours: Ours, table: str, changes: dict[str, str]) -> None:
    """Copy the one real run's rows for each row of `copy`."""
    found = ours.query(
        "SELECT column_name FROM information_schema.columns WHERE table_name = %s", f"agents_app_{table}"
    )
    values = {name: changes.get(name, f'real."{name}"') for [name] in found}
    names = ", ".join(f'"{name}"' for name in values)
    table = f"agents_app_{table}"
    ours.query(f"INSERT INTO {table} ({names}) SELECT {', '.join(values.values())} FROM {table} real, copy")
