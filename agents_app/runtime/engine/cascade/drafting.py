"""Starts a cascade's drafts, which are child runs of the same agent on the same task."""

from .... import conf
from ....core.backend import Backend
from ....core.cascade import Outcome
from ....core.errors import AgentsError
from ....models import Run
from ...control import start
from ...control.scope import Scope
from ...state import run_states
from ...state.transaction import Tree
from ..claimed_run import ClaimedRun, Operation
from .deciding import conclude


class StartDrafts(Operation):
    def __init__(self, claimed: ClaimedRun) -> None:
        self.claimed = claimed
        self.drafts: list[Run] = []
        self.problem = ""

    def perform(self) -> None:
        try:
            self.drafts = [self._build(backend) for backend in self.claimed.backends[0].drafts]
        except AgentsError as error:
            self.problem = f"A draft could not start. {error.message}"

    def _build(self, backend: Backend) -> Run:
        claimed, run = self.claimed, self.claimed.run
        own = {"backend_name": run.backend_name, "files": run.files, "shadow": Run.Shadow.DRAFT}
        return start.build_run(claimed.spec, backend, claimed.pins, run.task, run.inputs, Scope.of(run), **own)

    def record(self, tree: Tree, run: Run) -> None:
        if reason := self.problem or self._lack_of_room(tree):
            conclude(tree, run, self.claimed, Outcome.BYPASSED, reason)
            return
        for draft in self.drafts:
            # A draft stands in for its parent. So it has the same depth, and the parent's budgets instead of new ones.
            start.save_child(tree, run, draft, depth=run.depth)
            start.queue_with(tree, tree.run(draft.pk), run.allowances)
        run_states.suspend(tree, run, Run.Wait.CHILDREN, is_new=False)

    def _lack_of_room(self, tree: Tree) -> str:
        most = conf.config().max_runs_per_tree
        fits = Run.objects.filter(root=tree.root).count() + len(self.drafts) <= most
        return "" if fits else f"One task may use {most} runs, which leaves no room for drafts."
