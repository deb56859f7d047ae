import sys
from collections.abc import Callable

from . import cascades, load, long_runs, sandboxes, scale, trials, watching
from .rig import Rig
from .speed import crowd, distance, steps, targets, throughput

Part = Callable[[Rig], list[targets.Target] | None]
SPEED: list[Part] = [steps.steps, distance.distance, crowd.crowd, throughput.throughput]
ALL: list[Part] = [*SPEED, long_runs.long_runs, load.backlog, load.pacing]
ALL += [watching.latency, watching.watchers, scale.scale, scale.usage, scale.claims, cascades.cascades]
ALL += [trials.trial_inline, trials.trial_on_workers, sandboxes.sandboxes]
BY_NAME = {"speed": SPEED} | {each.__name__: [each] for each in ALL}

if unknown := set(sys.argv[1:]) - BY_NAME.keys():
    sys.exit(f"Unknown: {', '.join(unknown)}. Choose from: {', '.join(BY_NAME)}.")
parts = [part for name in sys.argv[1:] for part in BY_NAME[name]] or ALL
measured: list[targets.Target] = []
while parts:
    part = parts.pop(0)
    print(f"\n{part.__name__}", flush=True)
    with Rig() as rig:
        measured += part(rig) or []
    if measured and not any(each in SPEED for each in parts):
        targets.report(measured)
        measured = []
