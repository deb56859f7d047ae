"""Finds, applies and serves a cascade on models' recorded answers, through the real API and a worker.

It reads each `model-answers/*.jsonl` of the test data. A line has `question`, `expected`, `input_tokens` and `replies`.
"""

import json
import random
import re
import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

from tests.support.data import SHARED
from tests.support.model_server import ModelServer, Turn
from tests.support.wire import Say

from .rig import Rig
from .systems import Ours

FULL = "gpt-4o-2024-08-06"
# The provider, and dollars for a million tokens in and out.
MODELS = {
    FULL: ("openai", 2.5, 10),
    "gpt-4o-mini-2024-07-18": ("openai", 0.15, 0.6),
    "gemini-1.5-flash": ("gemini", 0.075, 0.3),
    "claude-3-haiku-20240307": ("anthropic", 0.25, 1.25),
}
_AGENT = f"""
[[agents]]
name = "solver"
provider = "openai"
model = "{FULL}"
instructions = "Answer the question."
output_schema = {{ type = "object", required = ["answer"], properties = {{ reasoning = {{}}, answer = {{}} }} }}
"""
_PROFILE = '[[model_profiles]]\npattern = "{}"\nprovider = "{}"\ninput_price = "{}"\noutput_price = "{}"\n'
_NUMBER = re.compile(r"-?\d[\d,]*(?:\.\d+)?")
_CASES_WHEN_USELESS = 300
_AT_ONCE = 50
_PATIENCE = 1800


class Recordings:
    """Gives each model's recorded reply. Its tokens are its characters over four, because none were recorded."""

    def __init__(self, questions: list[dict[str, Any]]) -> None:
        self.by_text = {each["question"].strip(): each for each in questions}
        self.spoiled: str | None = None
        """If set, every cheap model gives this answer."""

    def reply(self, turn: Turn) -> Say:
        question, model = self.by_text[turn.task.strip()], turn.body["model"]
        text = question["replies"][model]
        tokens = (question["input_tokens"], round(len(text) / 4))
        return Say(json.dumps({"answer": self.spoiled}) if self.spoiled and model != FULL else text, tokens=tokens)


@dataclass(frozen=True)
class Served:
    accuracy: float
    cost: float
    """From the usage ledger, so with drafts and audits."""
    outcomes: Counter[str]


def cascades(rig: Rig) -> None:
    if not (files := sorted((SHARED / "model-answers").glob("*.jsonl"))):
        print("There are no recorded answers. Point AGENTS_TEST_DATA at a folder that has model-answers/.")
    for path in files:
        questions = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]
        random.Random(0).shuffle(questions)
        print(f"{path.name}: {len(questions):,} questions, of which the trial sees half.", flush=True)
        server, recordings = ModelServer(), Recordings(questions)
        rig.callback(server.close)
        server.script(recordings.reply)
        rig.environment |= {**server.environment, "GEMINI_BASE_URL": f"{server.url}/v1", "GEMINI_API_KEY": "benchmark"}
        system = Ours(rig, slots=16)
        system.site.load(_AGENT + "".join(_PROFILE.format(model, *facts) for model, facts in MODELS.items()))
        _measure(system, recordings, questions[::2], questions[1::2])


def _measure(system: Ours, recordings: Recordings, seen: list[dict[str, Any]], unseen: list[dict[str, Any]]) -> None:
    recordings.spoiled = "-1"
    useless = _trial(system, seen[:_CASES_WHEN_USELESS])
    print(f"With useless cheap models, recommended: {useless['recommended']}. {useless['verdict']}", flush=True)
    recordings.spoiled = None
    report = _trial(system, seen)
    for row in (report["original"], *report["candidates"]):
        print(f"  {row['model']}: {row['accuracy']:.1%} right, ${row['cost']:.3f}")
    print(f"Recommended: {json.dumps(report['recommended'])}\n{report['verdict']}", flush=True)
    if not report["recommended"]:
        return

    before = _serve(system, unseen)
    system.site.api.post(f"trials/{report['id']}/apply/", json={"recommended": True}).raise_for_status()
    after = _serve(system, unseen)
    print(f"On {len(unseen)} unseen questions, {FULL}: {before.accuracy:.1%} right, ${before.cost:.3f}")
    print(f"  Applied: {after.accuracy:.1%} right, ${after.cost:.3f}, {after.cost / before.cost:.2f} of the cost")
    print(f"  Outcomes: {dict(after.outcomes)}. {_audits(system)}", flush=True)

    recordings.spoiled = "-1"
    print(f"Once the cheap models all give one wrong answer: {dict(_serve(system, unseen).outcomes)}")
    print(f"  {_audits(system)}")


def _trial(system: Ours, questions: list[dict[str, Any]]) -> Any:
    lines = (json.dumps({"task": each["question"], "expected": {"answer": each["expected"]}}) for each in questions)
    (file := system.site.folder / "cases.jsonl").write_text("\n".join(lines))
    system.site.manage("agents_cases", "import", "questions", file, "--replace")
    backends = [f"{provider}:{model}" for model, (provider, _, _) in MODELS.items() if model != FULL]
    body = {"agent": "solver", "cases": "questions", "backends": backends}
    trial = system.site.api.post("trials/", json=body).raise_for_status().json()["id"]
    ended = "SELECT status FROM agents_app_trial WHERE id = %s AND status <> 'running'"
    assert _first_rows(system, ended, trial) == [("finished",)], system.site.logs()
    return system.site.get(f"trials/{trial}/")


def _serve(system: Ours, questions: list[dict[str, Any]]) -> Served:
    site, ids, spent = system.site, [], _spent(system)
    for start in range(0, len(questions), _AT_ONCE):
        ids += [site.start("solver", each["question"]) for each in questions[start : start + _AT_ONCE]]
        _first_rows(system, "SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM agents_app_run WHERE finished_at IS NULL)")
    runs = [site.get(f"runs/{run_id}/") for run_id in ids]
    right = sum(_is_right(run["output"], each["expected"]) for run, each in zip(runs, questions, strict=True))
    outcomes = Counter(run["cascade"]["outcome"] for run in runs if run["cascade"])
    return Served(right / len(runs), _spent(system) - spent, outcomes)


def _first_rows(system: Ours, sql: str, *values: Any) -> list[Any]:
    """Wait until the query finds something. Each try opens a connection, so they are far apart."""
    deadline = time.monotonic() + _PATIENCE
    while not (rows := system.query(sql, *values)):
        assert time.monotonic() < deadline, system.site.logs()
        time.sleep(0.5)
    return rows


def _audits(system: Ours) -> str:
    [counts] = system.query("SELECT count(audit_id), count(*) FILTER (WHERE agreed) FROM agents_app_cascadecall")
    return "Audits so far: {}, of which {} agreed.".format(*counts)


def _spent(system: Ours) -> float:
    return float(sum(row["cost"] for row in system.site.get("usage/", by="agent")["results"]))


def _is_right(output: Any, expected: str) -> bool:
    """Score without the product's own matching. For a number, the answer's first number counts."""
    answer = str(output.get("answer", "")) if isinstance(output, dict) else ""
    if not _NUMBER.fullmatch(expected):
        return answer.strip().casefold() == expected.strip().casefold()
    found = _NUMBER.search(answer)
    return found is not None and float(found[0].replace(",", "")) == float(expected.replace(",", ""))
