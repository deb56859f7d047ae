"""One peer, in its own environment: `peers.py NAME DATABASE_URL`. It reads tasks by the line, and prints times."""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from uuid import uuid4

INSTRUCTIONS, MODEL, MOST_STEPS = "Look up the records.", "gpt-4o", 5000
Run = Callable[[str], Any]


def lookup(n: int) -> str:
    """Look up a record by its number.

    Args:
        n: The number.
    """
    return f"Record {n} is in stock, and ships tomorrow."


def floor(database: str) -> Run:
    """The least that a durable loop does: the SDK's plainest request, and one commit for each reply and result."""
    import psycopg
    from openai import OpenAI

    client, connection = OpenAI(), psycopg.connect(database, autocommit=True)
    connection.execute("CREATE TABLE message (run uuid, number int, body text, PRIMARY KEY (run, number))")
    parameters = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    function = {"name": "lookup", "description": "Look up a record by its number.", "parameters": parameters}

    def run(task: str) -> Any:
        run_id, messages = uuid4(), [{"role": "system", "content": INSTRUCTIONS}]
        body = {"model": MODEL, "messages": messages, "tools": [{"type": "function", "function": function}]}

        def commit(message: dict[str, Any]) -> None:
            messages.append(message)
            connection.execute("INSERT INTO message VALUES (%s, %s, %s)", (run_id, len(messages), json.dumps(message)))

        commit({"role": "user", "content": task})
        while True:
            # `chat.completions.create` would walk the whole history against its types each time.
            commit(reply := client.post("/chat/completions", body=body, cast_to=object)["choices"][0]["message"])
            if not reply.get("tool_calls"):
                return reply["content"]
            for call in reply["tool_calls"]:
                result = lookup(**json.loads(call["function"]["arguments"]))
                commit({"role": "tool", "tool_call_id": call["id"], "content": result})

    return run


def langgraph(database: str, durability: str | None = None) -> Run:
    """By default it goes on while a checkpoint is being saved."""
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.postgres import PostgresSaver
    from psycopg.rows import dict_row
    from psycopg_pool import ConnectionPool

    options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    saver = PostgresSaver(ConnectionPool(database, min_size=1, max_size=10, kwargs=options, open=True))
    saver.setup()
    model = ChatOpenAI(model=MODEL, disable_streaming=True)
    agent = create_agent(model, [lookup], system_prompt=INSTRUCTIONS, checkpointer=saver)

    def run(task: str) -> Any:
        config = {"configurable": {"thread_id": str(uuid4())}, "recursion_limit": MOST_STEPS}
        return agent.invoke({"messages": [("user", task)]}, config, durability=durability)["messages"][-1].content

    return run


def langgraph_sync(database: str) -> Run:
    """Each checkpoint is saved before the next node starts, which matches this app's guarantee."""
    return langgraph(database, "sync")


def pydantic_ai(database: str, durable: bool = False) -> Run:
    from pydantic_ai import Agent, UsageLimits

    capabilities, tool = [], lookup
    if durable:
        from dbos import DBOS
        from pydantic_ai.durable_exec.dbos import DBOSDurability

        DBOS(config={"name": "bench", "system_database_url": database, "log_level": "ERROR"})
        capabilities, tool = [DBOSDurability()], DBOS.step()(lookup)
    agent = Agent(
        f"openai-chat:{MODEL}", name="bench", instructions=INSTRUCTIONS, tools=[tool], capabilities=capabilities
    )

    def run(task: str) -> Any:
        return agent.run_sync(task, usage_limits=UsageLimits(request_limit=MOST_STEPS)).output

    if durable:
        run = DBOS.workflow()(run)
        DBOS.launch()
    return run


def dbos(database: str) -> Run:
    return pydantic_ai(database, durable=True)


def smolagents(database: str) -> Run:
    from smolagents import OpenAIModel, ToolCallingAgent, tool

    model, tools = OpenAIModel(MODEL), [tool(lookup)]
    return ToolCallingAgent(tools, model, instructions=INSTRUCTIONS, max_steps=MOST_STEPS, verbosity_level=-1).run


def main(name: str, database: str) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr  # Keep the library's own output off stdout, which carries the timings.
    peers = (floor, langgraph, langgraph_sync, dbos, pydantic_ai, smolagents)
    run = {each.__name__: each for each in peers}[name](database)
    for line in sys.stdin:
        task, count = json.loads(line)
        started = time.perf_counter()
        with ThreadPoolExecutor(count) as pool:
            outputs = [run(task)] if count == 1 else list(pool.map(run, [task] * count))
        assert outputs == ["Done."] * count, outputs
        print(time.perf_counter() - started, file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
