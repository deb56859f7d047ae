import base64
import json
import re
import threading

import pytest

from agents_app import Source, tool
from agents_app.runtime.infra import background
from tests.support.runs import work_off

POLICY = Source("Returns", "https://shop.example/returns", "Thirty days.")


def data_url(content, media_type="text/plain"):
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def events(response):
    """Yield the events of a stream as they come."""
    assert (response.status_code, response["Content-Type"]) == (200, "text/event-stream"), response.text
    for piece in response.streaming_content if response.streaming else [response.content]:
        for data in re.findall(r"^data: (.*)$", piece.decode(), re.M):
            yield data if data == "[DONE]" else json.loads(data)


def citing(turn):
    """A line of a script that cites each source that it was given."""
    return "Thirty days " + "".join(dict.fromkeys(re.findall(r"\[src-[a-z]{8}\]", turn.text))) + "."


@pytest.fixture
def shop(agent, llm):
    """Makes a public agent, and returns the calls that its tools get."""
    made = []

    @tool(read_only=True, status_line="Reading the policy")
    def read_policy() -> list:
        """Read the policy."""
        made.append("read_policy")
        return [POLICY, Source("Handbook")]

    @tool(requires_approval=True)
    def refund() -> str:
        """Refund the order."""
        made.append("refund")
        return "Refunded."

    agent(chat="public", tools=[read_policy, refund, "ask_user"])
    return made


@pytest.fixture
def worker(transactional_db, llm):
    """Runs whatever is queued, while the test waits for a response."""
    stop = threading.Event()

    def work():
        while not stop.wait(0.02):
            work_off()

    thread = background.spawn("worker", work)
    yield
    stop.set()
    thread.join(60)


@pytest.fixture
def go_on():
    yield (event := threading.Event())
    event.set()
