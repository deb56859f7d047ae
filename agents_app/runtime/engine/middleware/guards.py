"""The middleware that applies an agent's answer guards and result guards."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ....core.guards.answers import AnswerCheck
from ....core.guards.results import check_outcome
from ....core.jsonvalues import JSONObject
from ....core.memory import ReplyStep
from ...history.guarded_files import check_file
from ..claimed_run import ClaimedRun
from .seam import Asking, Calling, Middleware


class Guards(Middleware):
    def __init__(self, claimed: ClaimedRun) -> None:
        self.claimed, self.checker = claimed, claimed.new_checker()

    def around_request(self, asking: Asking, call_next: Callable[[Asking], ReplyStep]) -> ReplyStep:
        if not self.checker.covers("answer"):
            return call_next(asking)
        agent, step = self.claimed.agent, call_next(replace(asking, is_live=False))
        is_last_chance = len(self.claimed.memory.actions) >= agent.max_steps
        step = AnswerCheck(agent, self.checker).reply(step, is_last_chance=is_last_chance)
        asking.guard_actions.extend(self.checker.actions)
        return step

    def around_call(self, calling: Calling, call_next: Callable[[Calling], JSONObject]) -> JSONObject:
        if not self.checker.covers("result"):
            return call_next(calling)
        tool = calling.tool
        outcome = call_next(replace(calling, before_storing=partial(check_file, self.checker, tool=tool.name)))
        outcome = check_outcome(self.checker, tool.name, outcome, has_effects=not tool.read_only)
        calling.guard_actions.extend(self.checker.actions)
        return outcome
