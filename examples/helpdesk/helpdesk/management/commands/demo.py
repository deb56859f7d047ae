from typing import Any

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Permission, User
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandParser
from django.db import transaction

from agents_app import accounts
from helpdesk.models import Article, Membership, Organisation
from helpdesk.settings import stored_secret

ARTICLES = {
    "Acme": {
        "Double charges": "If you were charged twice, the second charge usually lapses within three days.",
        "Broken parcels": "Send us a photo of anything that arrived broken.",
    },
    "Globex": {"Invoices": "Every amount that we have charged is on your monthly invoice."},
}
MONTHLY_TOKENS = {"Acme": 1_000_000, "Globex": 1_000}  # A few tickets spend Globex's.
# A tool on a Django model needs its user to have the model's view permission.
PERMISSIONS = {"customer": ["view_ticket"], "staff": ["view_ticket", "view_account_runs"]}
WELCOME = """
Customers:  acme-customer, globex-customer
Staff:      acme-staff, globex-staff, and the superuser admin
Password:   {password}
Model:      a script and not a real model, unless a provider's key is set
"""


class Command(BaseCommand):
    help = "Sets up two organisations unless there are some, and serves the help desk with a worker."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=int, default=8000)

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        call_command("migrate", verbosity=0)
        password = stored_secret("password", 10)
        if not Organisation.objects.exists():
            seed(make_password(password))
        self.stdout.write(WELCOME.format(password=password))
        call_command("agents_serve", port=port)


@transaction.atomic
def seed(password_hash: str) -> None:
    User.objects.create(username="admin", password=password_hash, is_staff=True, is_superuser=True)
    for name, articles in ARTICLES.items():
        organisation = Organisation.objects.create(name=name, billing_email=f"billing@{name.lower()}.example")
        accounts.set_limit(organisation.account, max_tokens=MONTHLY_TOKENS[name], period="month")
        for title, text in articles.items():
            Article.objects.create(organisation=organisation, title=title, text=text)
        for role, codenames in PERMISSIONS.items():
            username = f"{name.lower()}-{role}"
            user = User.objects.create(username=username, password=password_hash, is_staff=role == "staff")
            user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
            Membership.objects.create(user=user, organisation=organisation)
