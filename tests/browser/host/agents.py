from agents_app import Source, ToolCallingAgent, tool


@tool(read_only=True, status_line="Searching the help centre…")
def search_help() -> list[Source]:
    """Search the help centre."""
    return [Source("Returns <b>policy</b>", "https://shop.example/returns", "Within 30 days.")]


class Shop(ToolCallingAgent):
    name, provider, model, chat = "shop", "openai", "gpt-5", "public"
    tools = (search_help, "ask_user")


class Members(ToolCallingAgent):
    name, provider, model, chat = "members", "openai", "gpt-5", "users"
