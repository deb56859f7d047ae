"""A crash at every commit of a cascade whose drafts and audit all want to write."""

import pytest

from agents_app import runs
from agents_app.models import Approval, CascadeCall, Run
from tests.support.commits import Crash, commits
from tests.support.runs import expire_leases, fresh, open_approvals, work_off
from tests.support.wire import Say, use

from .conftest import FULL, HAIKU, MINI, says


def recover(shop):
    while Run.objects.filter(finished_at=None).exists():
        expire_leases()
        work_off()
        for approval in open_approvals():
            assert approval.run.shadow == ""
            runs.decide(approval, "resolve", result="paid") if writes(shop) else runs.decide(approval, "retry")


def writes(shop):
    return [seen.path for seen in shop.requests if seen.method != "GET"]


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize("outcome", ["accepted", "escalated"])
def test_a_tool_server_sees_no_write_from_a_draft_or_an_audit(thrifty, llm, shop, outcome, committed):
    thrifty("audit = 1")
    is_accepted = outcome == "accepted"
    llm.script(use("sorter", task="Sort"), "Done.", model="boss")
    llm.script(use("look"), says("draft") if is_accepted else Say(calls=[("look", {}), ("pay", {})]), model=MINI)
    llm.script(says("draft") if is_accepted else use("pay"), model=HAIKU)
    llm.script(use("pay"), says("full"), model=FULL)
    runs.start("boss", "Go")
    with commits() as total:
        work_off()
    assert total[0] > 20

    for point in range(1, total[0] + 1):
        Run.objects.all().delete()
        shop.requests.clear()
        root = runs.start("boss", "Go")
        with commits(point, committed=committed), pytest.raises(Crash):
            work_off()
        recover(shop)

        [run] = root.children.all()
        assert writes(shop) == ([] if is_accepted else ["/pay"]), point
        assert (fresh(root).output, run.cascade["outcome"], run.drafts.count()) == ("Done.", outcome, 2), point
        assert run.output == {"answer": "draft" if is_accepted else "full"}, point
        assert list(CascadeCall.objects.values_list("agreed", flat=True)) == [False if is_accepted else None], point
        assert (Run.objects.count(), fresh(root).total_input_tokens) == ((5, 500) if is_accepted else (4, 700)), point
        assert not Approval.objects.exclude(run=run).exists(), point
