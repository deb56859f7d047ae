from agents_app import CodeAgent
from agents_app.models import Run
from agents_app.trials import running, setup
from agents_app.workers import inline


def coder(llm, *blocks, **attributes):
    llm.script(*(f"<code>\n{code}\n</code>" for code in blocks), model="coder")
    return type("Coder", (CodeAgent,), {"name": "coder", "provider": "openai", "model": "coder", **attributes})


def tried(agent):
    """The root run of a trial of the agent's only run, on the model "cheap"."""
    with inline.without_workers():
        trial = running.start_trial(setup.plan(Run.objects.all(), agent, ["openai:cheap"]), None)
        running.drive(trial, inline.drive)
    return Run.objects.get(trial=trial, parent=None)
