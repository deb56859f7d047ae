import threading

import pytest

from agents_app import tool
from tests.support.wire import use


class Gate:
    """A tool whose first call blocks until it is opened."""

    def __init__(self):
        self.keys, self.open = [], threading.Event()

    def tool(self, **settings):
        def work(context):
            self.keys.append(context.idempotency_key)
            number = len(self.keys)
            if number == 1:
                self.open.wait(30)
            return f"result {number}"

        return tool(work, **settings)


@pytest.fixture
def gate(llm, transactional_db):
    llm.script(use("work"), "Done.")
    gate = Gate()
    yield gate
    gate.open.set()
    for thread in threading.enumerate():
        if thread.name.startswith(("tool ", "worker")):
            thread.join()


@pytest.fixture
def templates(settings, tmp_path):
    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    settings.TEMPLATES = [{**settings.TEMPLATES[0], "DIRS": [tmp_path]}]
    return write
