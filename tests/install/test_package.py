"""The package as a stranger gets it, outside the checkout."""

import re
import subprocess
import zipfile

import httpx2
import pytest

from tests.support.loopback import until
from tests.support.site import ROOT
from tests.support.wire import use

pytestmark = pytest.mark.timeout(600)
HOST = {
    "people/__init__.py": "",
    "people/models.py": """
import uuid
from django.contrib.auth.models import AbstractBaseUser, BaseUserManager, PermissionsMixin
from django.db import models

class Person(AbstractBaseUser, PermissionsMixin):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    email = models.EmailField(unique=True)
    is_staff = models.BooleanField(default=True)
    objects, USERNAME_FIELD = BaseUserManager(), "email"
""",
    "mysite/__init__.py": "from .celery import app as celery_app",
    "mysite/celery.py": """
import os
from celery import Celery
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
app = Celery("mysite")
app.config_from_object("django.conf:settings", namespace="CELERY")
""",
    "mysite/settings.py": """
import os
INSTALLED_APPS += ["people"]
AUTH_USER_MODEL, CELERY_BROKER_URL = "people.Person", os.environ["REDIS_URL"]
DATABASES["default"]["ATOMIC_REQUESTS"] = True
REST_FRAMEWORK = {"DEFAULT_PERMISSION_CLASSES": [], "DEFAULT_AUTHENTICATION_CLASSES": [], "PAGE_SIZE": None}
""",
}
PERSON = """
person = Person(email="admin@example.com", is_superuser=True)
person.set_password("admin-password")
person.save()
"""


def visit(site, paths, username, password):
    """Log in, and fetch each page with the files that it links to."""
    with httpx2.Client(base_url=site.url, follow_redirects=True, timeout=30) as browser:
        login = browser.get(paths[0]).url
        form = {"username": username, "password": password, "csrfmiddlewaretoken": browser.cookies["csrftoken"]}
        browser.post(login, data=form)
        pages = [browser.get(path).raise_for_status() for path in paths]
        assert [page.url.path for page in pages] == paths
        files = {file for page in pages for file in re.findall(r'"(/[^"]+\.(?:css|js|svg))"', page.text)}
        assert {file.rpartition("/")[2] for file in files} >= {"live.js", "admin.css", "swagger-ui-bundle.js"}
        for file in (*files, "/static/agents_app/patch.js"):
            browser.get(file).raise_for_status()
        return pages[0].text


@pytest.mark.services
@pytest.mark.slow
def test_the_wheel_holds_the_app_and_the_site_but_not_the_example(wheel):
    with zipfile.ZipFile(wheel) as archive:
        folders = {name.partition("/")[0] for name in archive.namelist() if ".dist-info/" not in name}
        packed = set(archive.namelist())
    assert folders == {"agents_app", "agentsite"}
    assets = [
        path for folder in folders for path in (ROOT / folder).rglob("*") if path.suffix in (".html", ".css", ".js")
    ]
    assert {str(path.relative_to(ROOT)) for path in assets} - packed == set()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_the_demo_and_serves_its_pages(site, install, wheel, source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("This is no git checkout.")
    install(wheel if source == "wheel" else f"git+{ROOT.as_uri()}")

    assert "Glass teapot" in site.manage("agents_demo", "--no-serve").stdout

    process = site.serve("agents_demo")
    printed = until(lambda: "Ctrl-C" in (text := process.log.read_text()) and text)
    paths = ["/runs/", "/admin/agents_app/agentdefinition/add/", "/api/v1/docs/"]
    assert "cracked lid" in visit(site, paths, "demo", re.search(r"Password: +(\S+)", printed)[1])


def test_a_project_with_its_own_users_celery_app_and_prefix_adds_it_as_the_docs_say(site, install, wheel, redis, llm):
    install(wheel)
    subprocess.run(
        [site.python, "-m", "django", "startproject", "mysite", "."], cwd=site.folder, env=site.environment, check=True
    )
    from_docs = re.findall(r"```python (\S+)\n(.*?)```", (ROOT / "docs/installing.md").read_text(), re.S)
    for name, code in (*HOST.items(), *from_docs):
        (path := site.folder / name.replace("myapp", "people")).parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            file.write(f"\n{code}")
    site.manager = site.folder / "manage.py"
    site.environment |= {**llm.environment, "REDIS_URL": redis.url}
    llm.script(use("who_am_i"), lambda turn: f"You are {turn.results[0]}.")

    site.manage("check", "--fail-level=WARNING")
    site.manage("makemigrations", "people")
    assert "No changes" in site.manage("makemigrations", "--check").stdout
    site.manage("migrate")
    site.manage("shell", "-c", PERSON)
    token = site.manage("drf_create_token", "admin@example.com").stdout.split()[2]
    site.spawn("-m", "celery", "-A", "mysite", "worker")
    site.listening(site.spawn(site.manager, "runserver", f"127.0.0.1:{site.port}", "--noreload"), "/ai/healthz")

    headers = {"Authorization": f"Token {token}", "Prefer": "wait=25"}
    run = site.api.post(f"{site.url}/ai/api/v1/runs/", json={"agent": "greeter", "task": "Hi"}, headers=headers).json()
    assert (run["output"], run["url"]) == ("You are admin@example.com.", f"{site.url}/ai/runs/{run['id']}/")
    paths = [f"/ai/runs/{run['id']}/", "/admin/agents_app/run/", "/admin/agents_app/trial/add/", "/ai/api/v1/docs/"]
    assert "You are admin@example.com." in visit(site, paths, "admin@example.com", "admin-password").replace("\n", "")
    assert site.api.get(f"{site.url}/ai/api/v1/schema/", headers=headers).json()["servers"] == [
        {"url": f"{site.url}/ai/api/v1"}
    ]
