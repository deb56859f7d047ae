"""Each organisation is an account."""

import os
from datetime import date
from typing import Any

from django.core.mail import send_mail

from .models import Membership, Organisation


def organisation_of(user: Any) -> Organisation | None:
    membership = Membership.objects.select_related("organisation").filter(user=user).first()
    return membership.organisation if membership else None


def account_of(user: Any) -> str | None:
    organisation = organisation_of(user)
    return organisation.account if organisation else None


def key_of(account: str, provider: str) -> str | None:
    """Read a variable such as HELPDESK_ORG_1_OPENAI_KEY. A real product would ask its store of secrets."""
    return os.environ.get(f"HELPDESK_{account}_{provider}_KEY".replace(":", "_").upper())


def warn_of_limit(account: str, percent: int, resets_on: date, **details: Any) -> None:
    organisation = Organisation.objects.get(pk=account.removeprefix("org:"))
    subject = f"{organisation} has used {percent}% of its allowance"
    send_mail(subject, f"It starts again on {resets_on}.", None, [organisation.billing_email])
