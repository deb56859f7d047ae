"""Estimates what a trial will use, and sets its default budget."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from django.db.models import Avg, QuerySet

from ...core.budget import Budget
from ...core.jsonvalues import as_text, dumps
from ...core.llm.prices import cost_of, total_cost
from ...core.llm.types import Usage
from ...core.spec import AgentSpec
from ...definitions.compile import agent_class
from ...models import Case, ModelCall, Run
from .entrants import Entrant

Requests = Counter[tuple[int, int]]
"""How many requests there are of each size, in tokens sent and received."""

# The default budget is this many times the estimate. A candidate may take more steps than a recorded run did, and
# the estimate for cases is only a guess.
_HEADROOM_ON_RUNS, _HEADROOM_ON_CASES = 3, 10
_LEAST_ON_RUNS, _LEAST_FOR_AN_ENTRANT_ON_CASES = 10_000, 200_000
_JUDGE_PROMPT, _JUDGE_REPLY = 200, 60
_GUESSED_REPLY, _GUESSED_RESULT, _GUESSED_STEPS_WITH_TOOLS = 300, 1000, 3
_RECENT = 50


def of_runs(sources: list[Run]) -> Requests:
    # An accepted cascade made no request itself, so its first draft stands in for it.
    accepted = (run for run in sources if run.cascade and run.cascade["outcome"] == "accepted")
    made = ModelCall.objects.filter(run__in=[*sources, *(run.drafts[0] for run in accepted)], error_code="")
    return Counter(made.values_list("input_tokens", "output_tokens"))


def of_cases(spec: AgentSpec, cases: Sequence[Case], recorded: QuerySet[Run]) -> Requests:
    """Guess from the length of the prompts. If the agent's recent runs used more, go by those."""
    cls = agent_class(spec)
    tools: list[Any] = [*cls.tools, *cls.delegations]
    prompt = len(spec.instructions) + len(dumps(spec.output_schema))
    prompt += sum(len(tool.description) + len(dumps(tool.schema.parameters)) for tool in tools)
    sent = (prompt + sum(len(case.task) + len(dumps(case.inputs)) for case in cases) // len(cases)) // 4
    steps = min(_GUESSED_STEPS_WITH_TOOLS if tools or spec.kind == "code" else 1, spec.max_steps)
    guess = [(sent + step * (_GUESSED_REPLY + _GUESSED_RESULT), _GUESSED_REPLY) for step in range(steps)]
    recent = recorded.filter(cascade=None)[:_RECENT].aggregate(
        sent=Avg("total_input_tokens", default=0), received=Avg("total_output_tokens", default=0)
    )
    if recent["sent"] + recent["received"] > sum(map(sum, guess)):
        guess = [(round(recent["sent"]), round(recent["received"]))]
    return Counter(dict.fromkeys(guess, len(cases)))


def of_judge(items: Sequence[tuple[Run | Case, Any]], times: int) -> Requests:
    """Each item is a task with a text to compare answers with, or None if that is not known yet."""
    sizes = [
        (len(item.task) + len(dumps(item.inputs))) // 4
        + (2 * _GUESSED_REPLY if text is None else len(as_text(text)) // 2)
        for item, text in items
    ]
    return Counter({(_JUDGE_PROMPT + sum(sizes) // len(sizes), _JUDGE_REPLY): len(sizes) * times})


def priced(entrant: Entrant, requests: Requests) -> Entrant:
    """Add the estimate, at uncached prices. For a cascade it is the most: every call is escalated."""
    costs, tokens = [], 0
    for profile in entrant.profiles:
        for (sent, received), count in requests.items():
            cost = cost_of(Usage(input_tokens=sent, output_tokens=received), profile)
            costs.append(None if cost is None else cost * count)
            tokens += (sent + received) * count
    return replace(entrant, tokens=tokens, cost=total_cost(costs))


def default_budget(entrants: list[Entrant], *, is_on_cases: bool) -> Budget:
    largest = max(each.tokens for each in entrants)
    if is_on_cases:
        return Budget(max_tokens=max(_HEADROOM_ON_CASES * largest, _LEAST_FOR_AN_ENTRANT_ON_CASES) * len(entrants))
    return Budget(max_tokens=max(_HEADROOM_ON_RUNS * largest * len(entrants), _LEAST_ON_RUNS))
