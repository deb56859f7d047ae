import itertools
import random
import textwrap

import pytest
from django.contrib.auth.models import Permission, User
from django.core.cache import cache
from django.dispatch import Signal
from hypothesis import settings as hypothesis_settings

from agents_app import ToolCallingAgent, signals
from agents_app.core.agents import AGENTS
from agents_app.core.guards.guard import GUARDS
from agents_app.core.tools.tool import TOOLS
from agents_app.definitions import importing
from agents_app.runtime.engine import tool_threads
from agents_app.runtime.engine.cascade import deciding
from agents_app.runtime.infra import wakeups
from agents_app.runtime.state import pacing, run_queue
from agents_app.runtime.state.fair_order import FairOrder

from .support.cpython import Driver
from .support.loopback import Loopback
from .support.model_server import ModelServer
from .support.services import MariaDB, Postgres, Redis, program
from .support.site import Site

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
hypothesis_settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Keep the tests' own data in PostgreSQL, not SQLite.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # Some tests ask for a database server by a parameter.
        named = [each for each in getattr(getattr(item, "callspec", None), "params", {}).values() if type(each) is str]
        needs = {*item.fixturenames, *named}
        if needs & {"postgres", "mariadb", "mysql", "redis", "page", "install", "reference_servers", "npm_clients"}:
            item.add_marker("services")
            item.add_marker("slow")
        elif "site" in needs:
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    for value in getattr(item, "funcargs", {}).values():
        if report.failed and isinstance(value, Site):
            report.sections.append(("The site's processes", value.logs()))
    return report


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request):
    if request.config.getoption("--postgres"):
        from django.db import connections

        server = request.getfixturevalue("postgres")
        place = {"HOST": "127.0.0.1", "PORT": server.port, "USER": "test", "NAME": "postgres"}
        database = connections.settings["default"]
        database.update(
            place, ENGINE="django.db.backends.postgresql", OPTIONS={"pool": {"min_size": 1, "max_size": 20}}
        )
        database["TEST"]["NAME"] = None
        del connections["default"]


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.close()


@pytest.fixture(scope="session")
def mariadb():
    server = MariaDB()
    yield server
    server.close()


@pytest.fixture
def redis():
    server = Redis()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def bubblewrap():
    return program("bwrap")


@pytest.fixture
def driver(bubblewrap, settings):
    """Makes drivers of the CPython sandbox, each with its own values in the AGENTS setting."""
    made, before = [], getattr(settings, "AGENTS", {})

    def make(**values):
        settings.AGENTS = {**before, **values}
        made.append(Driver())
        return made[-1]

    yield make
    for each in made:
        each.sandbox.close()


@pytest.fixture(autouse=True)
def _own_registries(monkeypatch, request):
    """What one test, or another test module, defines or connects in Python does not exist for the next."""

    def is_shared(module):
        return module == request.module.__name__ or not module.rpartition(".")[2].startswith("test_")

    cache.clear()
    for registry in (AGENTS, TOOLS, GUARDS):
        kept = {
            name: {m: item for m, item in found.items() if is_shared(m)} for name, found in registry.entries.items()
        }
        monkeypatch.setattr(registry, "entries", {name: found for name, found in kept.items() if found})
    for signal in (each for each in vars(signals).values() if isinstance(each, Signal)):
        monkeypatch.setattr(signal, "receivers", list(signal.receivers))


@pytest.fixture(autouse=True)
def _fresh_worker(monkeypatch):
    """What a worker remembers in one test, it has forgotten in the next."""
    monkeypatch.setattr(run_queue, "order", FairOrder())
    monkeypatch.setattr(run_queue, "lacking", set())
    monkeypatch.setattr(tool_threads, "_abandoned", {})
    pacing.orders.clear()


@pytest.fixture(autouse=True)
def _seeded_audits(monkeypatch):
    """Otherwise one accepted call in fifty would surprise its test with an audit."""
    monkeypatch.setattr(deciding, "random", random.Random(0))


@pytest.fixture
def loopback():
    """Starts servers for a test, each with its own handler."""
    servers = []
    yield lambda handle=None: servers.append(Loopback(handle)) or servers[-1]
    for server in servers:
        server.close()


@pytest.fixture
def llm(monkeypatch):
    """The strict model server, behind both built-in providers. A request that it rejects fails the test."""
    server = ModelServer()
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    yield server
    server.close()
    assert server.rejections == []


@pytest.fixture
def agent(transactional_db):
    """Makes an agent class. Its model's name is its own, so that a script can tell agents apart."""

    def make(name="helper", **attributes):
        return type("Agent", (ToolCallingAgent,), {"name": name, "provider": "openai", "model": name, **attributes})

    return make


@pytest.fixture
def load(transactional_db, tmp_path):
    def load(text, name="tools.toml", **options):
        (path := tmp_path / name).write_text(textwrap.dedent(text), encoding="utf-8")
        return importing.load(path, **options)

    return load


@pytest.fixture
def person(transactional_db):
    numbers = itertools.count()

    def make(*permissions, **fields):
        user = User.objects.create_user(f"user{next(numbers)}", **fields)
        user.user_permissions.set(Permission.objects.get(codename=name) for name in permissions)
        return user

    return make


@pytest.fixture
def woken(monkeypatch):
    """The runs for which a worker would have been woken."""
    seen = []
    monkeypatch.setattr(wakeups, "wake", seen.extend)
    return seen


@pytest.fixture
def site(tmp_path):
    """The project without services, not yet migrated."""
    site = Site(tmp_path)
    yield site
    site.close()


@pytest.fixture(scope="session")
def migrated_template(postgres, tmp_path_factory):
    name = postgres.new_database()
    site = Site(tmp_path_factory.mktemp("template"), DATABASE_URL=postgres.url(name))
    site.set_up()
    site.close()
    return name


@pytest.fixture
def cluster(postgres, migrated_template, redis, llm, tmp_path):
    """The project on PostgreSQL and Redis, with its web server up and no worker yet."""
    database = postgres.url(postgres.new_database(migrated_template))
    site = Site(tmp_path, DATABASE_URL=database, REDIS_URL=redis.url, AGENTS_LEASE_SECONDS="2")
    try:
        site.web()
        yield site
    finally:
        site.close()
