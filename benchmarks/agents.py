"""The agent and the tool that this app runs in every benchmark. The other libraries' are in peers.py."""

from agents_app import ToolCallingAgent, tool


@tool(read_only=True)
def lookup(n: int) -> str:
    """Look up a record by its number."""
    return f"Record {n} is in stock, and ships tomorrow."


class Bench(ToolCallingAgent):
    name = "bench"
    instructions = "Look up the records."
    provider = "openai"
    model = "gpt-4o"
    options = {"stream": False}
    tools = [lookup]
    max_steps = 2000
