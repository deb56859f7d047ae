"""Time and storage of a step in a very long run, and the time of its page."""

import time
from statistics import median

from .rig import Rig, task
from .systems import Ours


def long_runs(rig: Rig) -> None:
    ours = Ours(rig)
    ours.run(task(10))
    for count, rounds in ((100, 5), (1000, 3)):
        before = ours.stored_bytes()
        whole = median(ours.run(task(count)) for _ in range(rounds)) / count * 1000
        last = "SELECT id FROM agents_app_run ORDER BY created_at DESC LIMIT %s"
        [[asking]] = ours.query(
            f"SELECT avg(seconds) * 1000 FROM agents_app_modelcall WHERE run_id IN ({last})", rounds
        )
        stored = (ours.stored_bytes() - before) / rounds / 1000
        own = f"{whole - asking:.1f} without the request itself"
        print(f"{count:>4} steps  {whole:.1f} ms a step, {own}  {stored:.0f} kB a run")
    [[run_id]] = ours.query(last, 1)
    print(f"The page of a run of 1,000 steps: {page_milliseconds(ours, f'/runs/{run_id}/'):.0f} ms")


def page_milliseconds(ours: Ours, path: str) -> float:
    times = []
    for _ in range(6):
        started = time.perf_counter()
        ours.site.logged_in.get(path).raise_for_status()
        times.append(time.perf_counter() - started)
    return median(times[1:]) * 1000
