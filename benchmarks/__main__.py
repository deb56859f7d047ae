import sys

from . import cascades, load, sandboxes, scale, speed, trials, watching
from .rig import Rig

ALL = [speed.steps, speed.long_runs, speed.crowd, load.backlog, load.pacing]
ALL += [watching.latency, watching.watchers, scale.scale, scale.usage, scale.claims, cascades.cascades]
ALL += [trials.trial_inline, trials.trial_on_workers, sandboxes.sandboxes]
BY_NAME = {each.__name__: each for each in ALL}

if unknown := set(sys.argv[1:]) - BY_NAME.keys():
    sys.exit(f"Unknown: {', '.join(unknown)}. Choose from: {', '.join(BY_NAME)}.")
for name in sys.argv[1:] or BY_NAME:
    print(f"\n{name}", flush=True)
    with Rig() as rig:
        BY_NAME[name](rig)
