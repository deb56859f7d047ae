"""An account's own provider key."""

import logging

import pytest
from django.apps import apps
from django.db import connection

from agents_app import OpenAIModel, delegate_to, runs, tool
from agents_app.checks import check_settings
from agents_app.core.errors import ConfigurationError
from agents_app.models import ProviderPace, Run
from agents_app.runtime.infra import worker_health
from agents_app.trials import running, setup
from agents_app.workers import inline
from tests.support.model_server import error
from tests.support.runs import expire_leases, fresh, work_off
from tests.support.wire import Say, use

SITE = "openai-test-key"


def own_key(account, provider):
    assert not connection.in_atomic_block, "The hook must not run under a lock."
    return None if account == "plain" else f"key-of-{account}-at-{provider}"


@pytest.fixture
def configure(settings, llm, transactional_db):
    def configure(hook=own_key, **openai):
        settings.AGENTS = {**settings.AGENTS, "API_KEY_HOOK": hook, "PROVIDERS": {"openai": openai} if openai else {}}

    configure()
    return configure


def keys(llm):
    return [seen.headers["authorization"].removeprefix("Bearer ") for seen in llm.requests]


def stored():
    return str([list(model._base_manager.values_list()) for model in apps.get_models()])


def test_each_account_sends_its_own_key_or_else_the_sites(configure, agent, llm):
    for helper in (agent(), agent("built", provider=None, model=OpenAIModel("built"))):
        llm.requests.clear()
        for account in ("a", "b", "plain", None, "a"):
            assert runs.run(helper, "Hi", account=account).status == "succeeded"
        assert keys(llm) == ["key-of-a-at-openai", "key-of-b-at-openai", SITE, SITE, "key-of-a-at-openai"]
    assert "key-of" not in stored()


def test_a_model_with_a_host_of_its_own_never_gets_the_key(configure, agent, llm):
    model = OpenAIModel("built", base_url=f"{llm.url}/other", api_key="that-hosts-key")
    runs.run(agent(provider=None, model=model), "Hi", account="a")
    assert keys(llm) == ["that-hosts-key"]


def test_the_sites_credentials_do_not_go_along(configure, agent, llm, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-of-the-site")
    configure(headers={"Authorization": "Bearer of-the-site", "X-Gateway": "kept"})
    runs.run(agent(), "Hi", account="a")
    assert keys(llm) == ["key-of-a-at-openai"]
    assert "of-the-site" not in str(llm.requests[0].headers)
    assert llm.requests[0].headers["x-gateway"] == "kept"


def test_children_fallbacks_branches_resumes_and_trials_need_no_key_of_the_sites(configure, agent, llm, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    child = agent("child", provider=None, fallbacks=[{"provider": "anthropic", "model": "spare"}])
    boss = agent("boss", delegations=[delegate_to(child)])
    llm.script(use("child", task="Help"), "Done.", model="boss")
    llm.script(error(400, "No."), model="child")
    llm.first(error(400, "Not yet."))

    run = runs.finish(runs.resume(runs.run(boss, "Hi", account="a")))
    assert runs.finish(runs.branch(run, 1)).status == "succeeded"
    with inline.without_workers():
        trial = running.start_trial(setup.plan(Run.objects.all(), "boss", ["openai:other"], judge="openai:j"), None)
        running.drive(trial, inline.drive)

    assert {"boss", "child", "spare", "other"} <= {turn.body["model"] for turn in llm.turns}
    assert set(keys(llm)) == {"key-of-a-at-openai", "key-of-a-at-anthropic"}
    assert set(Run.objects.values_list("account", flat=True)) == {"a"}
    with pytest.raises(ConfigurationError, match="has no API key"):
        runs.start(boss, "Hi", account="plain")


def test_a_summary_is_written_on_the_key(configure, agent, llm):
    llm.first(Say(calls=[("echo", {"n": n}) for n in range(20)]), error(400, "prompt is too long"), "Summed up.")
    run = runs.run(agent(tools=[tool(lambda n: f"{n} " * 200, name="echo")]), "Hi", account="a")
    assert (run.status, run.steps.filter(kind="summary").count()) == ("succeeded", 1)
    assert set(keys(llm)) == {"key-of-a-at-openai"}


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
@pytest.mark.parametrize("has_base_url", [False, True])
def test_litellm_sends_the_key_and_nothing_of_the_sites(agent, llm, settings, monkeypatch, vendor, has_base_url):
    for name in ("OPENAI_ORG_ID", "OPENAI_ORGANIZATION", "OPENAI_PROJECT_ID", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "of-the-site")
    gateway = {"vendor": "litellm", **({"base_url": llm.url} if has_base_url else {})}
    settings.AGENTS = {"API_KEY_HOOK": own_key, "PROVIDERS": {"gateway": gateway}}
    for account in ("a", "b"):
        assert runs.run(agent(provider="gateway", model=f"{vendor}/m"), "Hi", account=account).output == "Done."
        sent = str(llm.requests[-1].headers)
        assert f"key-of-{account}-at-gateway" in sent
        assert ("of-the-site" in sent, "test-key" in sent) == (False, False), sent


class Careless(OpenAIModel):
    def send(self, fitted, on_text):
        raise RuntimeError(f"Could not use {self.provider.api_key}.")


@pytest.mark.parametrize("model_class", [None, Careless])
def test_a_key_in_an_error_is_neither_stored_nor_logged(configure, agent, llm, caplog, model_class):
    configure(model_class=model_class)
    caplog.set_level(logging.DEBUG)
    llm.script(error(401, "Incorrect API key provided: key-of-a-at-openai."))
    run = runs.run(agent(), "Hi", account="a")
    assert "[secret]" in run.error_message
    assert "key-of" not in stored() + caplog.text


def broken(account, provider):
    raise RuntimeError("Cannot decrypt key-of-a.")


@pytest.mark.parametrize(
    ("hook", "told"), [(broken, "raised RuntimeError"), (lambda *_: b"key-of-a", "returned bytes")]
)
def test_a_failing_hook_never_leads_to_the_sites_key(configure, agent, llm, caplog, hook, told):
    helper = agent(fallbacks=[{"provider": "anthropic"}])
    queued = runs.start(helper, "Hi", account="a")
    configure(hook)
    with pytest.raises(ConfigurationError, match=told):
        runs.start(helper, "Hi", account="a")
    assert runs.finish(queued).error_code == "hook_failed"
    assert llm.requests == []
    assert "key-of" not in stored() + caplog.text

    configure()
    assert runs.finish(runs.resume(queued)).status == "succeeded"


def test_each_key_has_the_providers_rate_limit_to_itself(configure, agent, woken, monkeypatch):
    configure(requests_per_minute=1)
    monkeypatch.setattr(worker_health, "outage_notice", str)
    helper = agent()
    started = [runs.start(helper, "Hi", account=account) for account in ("plain", None, "a", "a", "b")]
    work_off()
    assert [fresh(run).waiting_for for run in started] == ["", "pacing", "", "pacing", ""]
    assert worker_health.notice(fresh(started[3])) == (
        'Waiting for a turn on the account\'s own key, because "openai" is limited to 1 request a minute.'
    )
    expire_leases()
    work_off()
    assert {fresh(run).status for run in started} == {"succeeded"}


def test_an_own_key_takes_none_of_the_sites_places(configure, agent, woken):
    configure(max_concurrent=1)
    helper = agent()
    Run.objects.filter(pk=runs.start(helper, "Hi").pk).update(status="running", sending_to="openai")
    started = [runs.start(helper, "Hi", account=account) for account in ("plain", "a")]
    work_off()
    assert [fresh(run).status for run in started] == ["waiting", "succeeded"]


@pytest.mark.parametrize(("refused", "other"), [("a", "plain"), ("plain", "a"), ("a", "b")])
def test_a_429_slows_only_the_key_that_got_it(configure, agent, llm, woken, refused, other):
    helper = agent()
    llm.first(error(429, "Slow down.", {"retry-after": "50"}))
    started = [runs.start(helper, "Hi", account=account) for account in (refused, refused, other)]
    work_off()
    assert [fresh(run).waiting_for for run in started] == ["retry", "pacing", ""]
    assert ProviderPace.objects.count() == 1


async def later(account, provider): ...


@pytest.mark.parametrize("name", ["ACCOUNT_HOOK", "API_KEY_HOOK"])
@pytest.mark.parametrize("hook", ["no.such.hook", "nodots", 7, lambda: None, later])
def test_a_hook_that_cannot_be_called_fails_the_system_check(settings, name, hook):
    settings.AGENTS = {name: hook}
    assert [(each.id, name in each.msg) for each in check_settings()] == [("agents_app.E006", True)]
