"""What the help desk does with tickets, apart from any page."""

from dataclasses import dataclass

from django.contrib.auth.models import User
from django.db import transaction

from agents_app import Source, number_sources, runs

from .agents import Triage, Verdict
from .models import Organisation, Ticket


@transaction.atomic
def file_ticket(organisation: Organisation, customer: User, text: str) -> Ticket:
    """Save a ticket and queue its triage: both, or neither."""
    ticket = Ticket.objects.create(organisation=organisation, customer=customer)
    context = {"org": organisation.pk, "org_name": organisation.name, "customer": customer.pk}
    run = runs.start(Triage, text, user=customer, about=ticket, context=context)
    ticket.text = run.task  # What the guards let through, so that our own table holds no card number either.
    ticket.save()
    return ticket


@dataclass(frozen=True)
class Outcome:
    pending: bool = False
    verdict: Verdict | None = None
    sources: tuple[Source, ...] = ()
    model: str = ""


def wait_for_triage(ticket: Ticket) -> Outcome:
    if not (latest := runs.about(ticket).filter(agent=Triage.name).first()):
        return Outcome()
    try:
        run = runs.result(latest, timeout=3)
    except TimeoutError:
        return Outcome(pending=True)
    if run.status != "succeeded":
        return Outcome()
    verdict, sources = run.parsed_output, tuple(run.sources)
    verdict.reply = number_sources(verdict.reply, sources)
    return Outcome(verdict=verdict, sources=sources, model=f"{run.provider}:{run.model}")


@transaction.atomic
def erase_customer(customer: User) -> None:
    runs.erase(user=customer)  # First, while the runs still say whose they are.
    customer.delete()  # Their tickets go with them.
