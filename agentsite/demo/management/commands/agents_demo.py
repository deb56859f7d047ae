import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.management.base import CommandError, CommandParser
from django.db import transaction
from rest_framework.authtoken.models import Token

from agents_app import AgentsError, case_sets, runs
from agents_app.definitions import importing
from agents_app.management.base import AgentsCommand, listen, serve
from agents_app.models import AgentDefinition, CaseSet, Connection, Run
from agents_app.testing import use_model
from agentsite.demo import messages
from agentsite.demo.script import DemoModel
from agentsite.private import stored_secret

SOURCE = Path(__file__).parents[2]
AGENT = "shop_support"
SAMPLE = "Order 42 arrived with a cracked lid. What can you do?"
USERNAME = "demo"
EARLIER = (
    "Where is order 7?",
    "A mug in order 44 is chipped.",
    "I was charged twice for order 12.",
    "The kettle in order 23 has a dent.",
    "Order 43 arrived broken.",
    "Can you track order 44?",
    "Please send the invoice for order 43.",
    "Does the skillet in order 7 come in blue?",
)


class Command(AgentsCommand):
    help = "Sets up the demo shop and a login, serves them, and starts a sample run. Keeps your edits and runs."
    needs_tables = False

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--no-serve", action="store_true", help="Run the sample here, print its answer and exit.")

    def handle(self, *args: Any, port: int, no_serve: bool, **options: Any) -> None:
        listener = None if no_serve else listen(port)
        call_command("migrate", verbosity=0)
        folder = settings.DATA_DIR / "demo"
        _install_shop(folder)
        user, password = _login(folder / "password")
        if listener:
            _give_history(user)
            serve(listener, lambda url: self._welcome(url, user, password))
        else:
            call_command("agents_run", AGENT, SAMPLE, stdout=self.stdout._out)

    def _welcome(self, url: str, user: User, password: str) -> None:
        token, _ = Token.objects.get_or_create(user=user)
        try:
            run = runs.start(AGENT, SAMPLE, user=user)
            self.say(f"\nWatch a run:  {url}{run.get_absolute_url()}")
            scripted = ", a script and not a real model. Set OPENAI_API_KEY or ANTHROPIC_API_KEY for one."
            self.say(f"Model:        {run.provider}:{run.model}{scripted if run.provider == 'scripted' else ''}")
        except AgentsError as error:  # Keep serving, because the admin is where the user can fix this.
            self.say(f"\nThe sample run could not start: {error}")
        self.say(f"The shop:     {url}/shop/, with the chat that its customers see")
        self.say(f'Approvals:    {url}/runs/inbox/, after you ask it "Please refund order 43."')
        self.say(f"A trial:      {url}/admin/agents_app/trial/add/, on shop_small and shop_tiny")
        if CaseSet.objects.filter(name=messages.CASE_SET).exists():
            trial = f"{url}/admin/agents_app/trial/add/?target={AGENT}/classify&cases={messages.CASE_SET}"
            self.say(f"A cascade:    {trial} finds one among shop_tiny and shop_nano, which are scripts")
        self.say(f"Admin:        {url}/admin/")
        self.say(f"Username:     {USERNAME}")
        changed = f"the one that you set. To reset it: python manage.py changepassword {USERNAME}"
        self.say(f"Password:     {password if user.check_password(password) else changed}")
        body = json.dumps({"agent": AGENT, "task": "Where is order 7?"})
        self.say(
            f"\nStart another:\n  curl {url}/api/v1/runs/ -H 'Authorization: Token {token.key}' "
            f"-H 'Content-Type: application/json' -d '{body}'\n\nCtrl-C stops the server."
        )


def _install_shop(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    if not (database := folder / "shop.sqlite3").exists():
        draft = database.with_suffix(".new")
        draft.unlink(missing_ok=True)
        with closing(sqlite3.connect(draft)) as shop:
            shop.executescript((SOURCE / "shop.sql").read_text(encoding="utf-8"))
        draft.rename(database)
    if not (definitions := folder / "shop.toml").exists():
        definitions.write_bytes((SOURCE / "shop.toml").read_bytes())
    # Loaded only once, so that edits, renames and deletions all stay.
    connection = Connection.objects.filter(name="shop", kind=Connection.Kind.SQLITE).first()
    if connection is None and not AgentDefinition.objects.filter(name=AGENT).exists():
        importing.load(definitions)
        CaseSet.objects.get_or_create(name=messages.CASE_SET, defaults={"description": messages.DESCRIPTION})
        case_sets.add_cases(messages.CASE_SET, messages.cases(), None)
    elif connection and not Path(connection.location).exists():  # The data folder has moved.
        connection.location = str(database)
        connection.save()


def _give_history(user: User) -> None:
    """Create past runs for the sample trial. They are scripted even if a key is set, so that they cost nothing."""
    if Run.objects.filter(owner=user).exists():
        return
    models = {AGENT: "scripted-default", "shop_classifier": "scripted-fast"}
    with suppress(AgentsError), use_model(**{name: DemoModel(model, paced=False) for name, model in models.items()}):
        for message in EARLIER:
            runs.run(AGENT, message, user=user)


@transaction.atomic
def _login(password_file: Path) -> tuple[User, str]:
    user = User.objects.filter(username=USERNAME).first()
    if user and not password_file.exists():
        raise CommandError(
            f'A user "{USERNAME}" exists that the demo did not create. Rename it, or use another database.'
        )
    password = stored_secret(password_file, 10)
    return user or User.objects.create_superuser(USERNAME, password=password), password
