import io
import json

import pytest
from django.core.management import CommandError, call_command

from agents_app import delegate_to, tool
from agents_app.models import AgentDefinition, Run
from tests.support.model_server import error
from tests.support.wire import Say, use

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_run_shows_its_steps_and_no_terminal_commands(llm, agent, capsys):
    llm.script(Say("Asking\x1b[2J", [("child", {"task": "x"}), ("nope", {})]), "All done.", model="helper")
    agent(delegations=[delegate_to(agent("child"))])

    call_command("agents_run", "helper", "Go")

    assert capsys.readouterr().out.splitlines() == [
        "[helper] on openai:helper",
        "Asking\\x1b[2J",
        '> child {"task":"x"}',
        "> nope {}",
        '< nope: failed: Unknown tool "nope". Choose from: child, final_answer, read_result.',
        "    [child] on openai:child",
        "< child: Done.",
        "",
        "All done.",
    ]


def test_with_json_only_the_run_is_printed_and_failure_is_an_error(llm, agent, capsys):
    llm.script(error(401, "Bad key"))
    agent()
    with pytest.raises(CommandError, match=r"failed \(authentication\).*Bad key"):
        call_command("agents_run", "helper", "Go", "--json")
    assert json.loads(capsys.readouterr().out)["error"]["code"] == "authentication"


def test_a_run_that_needs_a_person_is_left_waiting_with_its_link(llm, agent):
    llm.script(use("pay"))
    agent(tools=[tool(lambda: 1, name="pay", requires_approval=True)])
    with pytest.raises(CommandError, match="waiting for a person") as raised:
        call_command("agents_run", "helper", "Go")
    assert Run.objects.get(status="waiting").get_absolute_url() in str(raised.value)


def test_a_tool_prints_its_bare_result(capsys):
    tool(lambda n: [n, "é"], name="pair")
    call_command("agents_tool", "pair", '{"n": 1}')
    assert json.loads(capsys.readouterr().out) == [1, "é"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["par"], 'Did you mean "pair"'),
        (["pair", "{"], "not valid JSON"),
        (["pair"], "required"),
        (["pair", "[]"], "object"),
        (["pair", '{"n": 0}'], "ZeroDivisionError"),
    ],
)
def test_a_tool_error_is_the_commands_error(arguments, said, capsys):
    tool(lambda n: 1 / n, name="pair")
    with pytest.raises(CommandError, match=said):
        call_command("agents_tool", *arguments)
    assert capsys.readouterr().out == ""


def test_load_prints_what_changed_and_check_saves_nothing(llm, tmp_path, capsys):
    (path := tmp_path / "a.toml").write_text('[[agents]]\nname = "a"')
    call_command("agents_load", path, "--check")
    assert not AgentDefinition.objects.exists()
    call_command("agents_load", path)
    assert capsys.readouterr().out == 'created agent "a"\nThis was a check: nothing was saved.\ncreated agent "a"\n'


def test_a_mistake_in_the_settings_fails_the_system_check(settings):
    settings.AGENTS = {"PROVIDER": {}}
    with pytest.raises(CommandError, match='Did you mean "PROVIDERS"'):
        call_command("check")


def printed_in_ascii_locale(*arguments):
    with io.TextIOWrapper(io.BytesIO(), encoding="ascii") as stdout:
        call_command(*arguments, stdout=stdout)
        stdout.flush()
        return stdout.buffer.getvalue()


def test_an_export_is_utf8_in_any_locale(load):
    load('[[agents]]\nname = "a"\ninstructions = "Grüße, 世界"')
    assert 'instructions = "Grüße, 世界"'.encode() in printed_in_ascii_locale("agents_export")
    call_command("agents_export", stdout=(text := io.StringIO()))
    assert "Grüße, 世界" in text.getvalue()


def test_an_answer_that_the_terminal_cannot_show_is_escaped(llm, agent):
    llm.script("Grüße")
    agent()
    assert printed_in_ascii_locale("agents_run", "helper", "Go").endswith(b"Gr\\xfc\\xdfe\n")
