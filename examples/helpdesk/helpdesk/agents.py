"""The agent that triages tickets and the one that chats, with their tools and a guard."""

import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from agents_app import Run, Source, ToolCallingAgent, ToolCollection, ToolContext, TryAgain, guard, tool

from .models import Article, Ticket


@tool(read_only=True, status_line="Searching the help articles")
def search_help(context: ToolContext, query: str) -> list[Source]:
    """Search the organisation's help articles by keywords."""
    words = set(re.findall(r"\w{5,}", query.lower()))
    articles = Article.objects.filter(organisation=context.values["org"])
    found = [each for each in articles if any(word in f"{each.title} {each.text}".lower() for word in words)]
    return [Source(each.title, each.get_absolute_url(), each.text) for each in found[:3]]


@guard(on="answer")
def no_promises(answer: dict[str, Any]) -> dict[str, Any]:
    """Sends back a reply that promises a refund."""
    if "we will refund" in answer["reply"].lower():
        raise TryAgain("Do not promise a refund. Say that a person will decide.")
    return answer


class Verdict(BaseModel):
    team: Literal["billing", "support"]
    urgent: bool
    reply: str = Field(description="A first reply to the customer, which cites the help articles that it uses.")


class Triage(ToolCallingAgent):
    name = "triage"
    instructions = (
        "You triage tickets for {{ context.org_name }}. Search the help articles before you reply. "
        "A ticket is urgent if its customer has written before."
    )
    tools = [search_help, ToolCollection.from_file(Path(__file__).with_name("tools.toml"))]
    guards = ["redact_cards", no_promises]
    output_schema = Verdict

    def on_finish(self, run: Run) -> None:
        """Route the ticket. This can be called twice, so it only sets values."""
        if run.status == "succeeded" and (ticket := run.about):
            verdict = run.parsed_output
            Ticket.objects.filter(pk=ticket.pk).update(team=verdict.team, urgent=verdict.urgent)


@tool(read_only=True, status_line="Looking at your ticket")
def ticket_in_view(context: ToolContext) -> dict[str, Any] | None:
    """Return the ticket on whose page the customer is writing, if there is one."""
    if not (ticket := context.about):
        return None
    return {"id": ticket.pk, "text": ticket.text, "team": ticket.team, "urgent": ticket.urgent}


class Assistant(ToolCallingAgent):
    name = "assistant"
    chat = "users"
    instructions = (
        "You chat with a customer of {{ context.org_name }}. Answer from the help articles, and cite them. "
        "If they do not help, suggest filing a ticket."
    )
    tools = [search_help, ticket_in_view]
    guards = ["redact_cards"]
