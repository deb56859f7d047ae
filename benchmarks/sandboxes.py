"""What a block costs in the CPython sandbox: at a cold start, with a large frame in memory, and on another worker."""

import time
from datetime import date, timedelta
from itertools import pairwise
from statistics import median

from tests.support.model_server import ModelServer

from .rig import Rig
from .systems import Ours

_ROWS, _RUNS, _REPEATS = 100_000, 5, 5
_DEFINITIONS = """
backend.base_url = "{url}"
tools = [{{ name = "sign_off", method = "POST", path = "/", requires_approval = true }}]

[[agents]]
name = "monty"
kind = "code"
provider = "openai"
model = "monty"

[[agents]]
name = "cpython"
kind = "code"
sandbox = "cpython"
provider = "openai"
model = "cpython"
tools = ["sign_off"]
"""
_USE = 'print({n}, sales.groupby("region")["amount"].sum().round().to_dict())'
_LOAD = 'import pandas as pd\nsales = pd.read_csv("sales.csv", parse_dates=["day"])\nprint(len(sales))'
_MONTY = [("Monty, one assignment", f"n = {n}") for n in range(_REPEATS)]
_CPYTHON = [
    ("cold start, one assignment", "n = 0"),
    *(("one assignment, no frame yet", f"n = {n + 1}") for n in range(_REPEATS)),
    ("import pandas and read the file", _LOAD),
    *(("group and sum the frame", _USE.format(n=n)) for n in range(_REPEATS)),
    *(("change a column of the frame", f'sales["net"] = sales["amount"] / {n + 2}') for n in range(_REPEATS)),
]


def sandboxes(rig: Rig) -> None:
    """Time whole steps, from one model request to the next, so that saving the variables is included."""
    llm = ModelServer()
    rig.callback(llm.close)
    rig.environment |= llm.environment
    answer = "final_answer('Done.')"
    llm.script(*_replies(*(code for _, code in _MONTY), answer), model="monty")
    llm.script(*_replies(*(code for _, code in _CPYTHON), f"sign_off()\n{_USE.format(n=0)}", answer), model="cpython")
    ours = Ours(rig, slots=4)
    ours.site.load(_DEFINITIONS.format(url=rig.model_url))
    upload = {"files": ("sales.csv", _sales(), "text/csv")}
    times: dict[str, list[float]] = {}

    def note(blocks: list[tuple[str, str]]) -> None:
        for (label, _), (before, after) in zip(blocks, pairwise(llm.requests), strict=False):
            times.setdefault(label, []).append(after.at - before.at)
        llm.requests.clear()

    for number in range(_RUNS):
        ours.finish([ours.site.start("monty")])
        note(_MONTY)
        ours.site.api.post("runs/", data={"agent": "cpython", "task": "Go."}, files=upload).raise_for_status()
        approvals = ours.site.approvals(number + 1)
        note(_CPYTHON)

    ours.site.signal(ours.process)
    ours.add_worker(4)
    ours.finish([ours.site.start("monty")])  # A worker's first run imports the provider's SDK.
    for approval in approvals:
        decided = time.monotonic()
        ours.site.api.post(f"approvals/{approval['id']}/", json={"decision": "approve"}).raise_for_status()
        ours.finish([approval["run"]])
        times.setdefault("resume on another worker", []).append(llm.requests[-1].at - decided)

    reports = [text for [text] in ours.query("SELECT text FROM agents_app_observation")]
    assert sum("North" in text for text in reports) == _RUNS * (_REPEATS + 1), reports
    assert not [text for text in reports if "Error" in text], reports
    for label, seconds in times.items():
        spread = f"{min(seconds) * 1000:.0f} to {max(seconds) * 1000:.0f}"
        print(f"{label:<34} {median(seconds) * 1000:5.0f} ms ({spread}, {len(seconds)} blocks)")


def _replies(*blocks: str) -> list[str]:
    return [f"<code>\n{code}\n</code>" for code in blocks]


def _sales() -> bytes:
    regions, first = ("North", "South", "East", "West"), date(2024, 1, 1)
    rows = (
        f"{n},Customer {n * 7919 % _ROWS},{regions[n % 4]},{first + timedelta(n % 730)},{n % 9 + 1},{n % 9973 / 100}"
        for n in range(_ROWS)
    )
    return "\n".join(["id,customer,region,day,quantity,amount", *rows]).encode()
