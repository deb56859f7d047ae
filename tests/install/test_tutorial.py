import re
import shlex

from tests.support.site import ROOT
from tests.support.wire import use


def test_the_tutorials_files_and_commands_work_in_order(site, llm):
    site.environment |= {**llm.environment, "PYTHONPATH": f"{site.folder}:{ROOT}"}
    site.manage("agents_demo", "--no-serve")
    assessed = lambda turn: use("give_voucher", order_id=7, amount=5) if turn.results else '{"amount": 5}'  # noqa: E731
    first = lambda turn: use("assessor", task="Late") if "assessor" in turn.tools else assessed(turn)  # noqa: E731
    llm.script(first, assessed, lambda turn: turn.results[-1])
    printed = []
    for language, name, code in re.findall(r"```(\w+) ?(\S*)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S):
        if name:
            (site.folder / name).parent.mkdir(exist_ok=True)
            (site.folder / name).write_text(code)
        for line in code.splitlines() if language == "sh" else ():
            if line.startswith("export AGENTS_"):
                site.environment.update([line.split()[1].split("=")])
            elif line.startswith("python manage.py"):
                printed.append(site.manage(*shlex.split(line)[2:]).stdout)

    called, loaded, ran, tried = printed
    assert ("for $5.00 on order 42" in called, 'created agent "helpdesk"' in loaded) == (True, True)
    assert ("[assessor] on openai:gpt-5.4-mini" in ran, "for $5.00 on order 7" in ran.splitlines()[-1]) == (True, True)
    assert re.search(r"default +1 +100%", tried)
