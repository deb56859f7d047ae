"""No test builds the image. These run the file's own commands on this machine instead."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.loopback import until
from tests.support.site import CREATE_ADMIN, ROOT

SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_its_commands_and_health_checks_work(site, postgres, redis, llm):
    def local(text):
        return text.replace("0.0.0.0", "127.0.0.1").replace("8000", str(site.port)).replace("$$", "$")

    def arguments(service):
        program, *rest = shlex.split(local(SERVICES[service]["command"]))
        return [ROOT / rest[0], *rest[1:]] if program == "python" else [Path(sys.executable).parent / program, *rest]

    def is_healthy(service):
        form, *command = map(local, SERVICES[service]["healthcheck"]["test"])
        command = ["sh", "-c", *command] if form == "CMD-SHELL" else command
        return subprocess.run(command, env=site.environment, cwd=site.folder, capture_output=True).returncode == 0

    given = {"SECRET_KEY": "k" * 50, "DATABASE_URL": postgres.url(postgres.new_database()), "REDIS_URL": redis.url}
    assert SERVICES["web"]["environment"].keys() == given.keys()
    site.environment |= {**given, **llm.environment, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    site.environment["ALLOWED_HOSTS"] = "agents.example.com"
    assert site.spawn(*arguments("migrate")).wait(90) == 0
    site.manage("shell", "-c", CREATE_ADMIN)
    site.load('[[agents]]\nname = "solo"')
    assert not is_healthy("web")
    site.listening(site.spawn(*arguments("web")))
    site.spawn(*arguments("worker"))

    assert site.wait(site.start("solo"))["output"] == "Done."
    until(lambda: is_healthy("web") and is_healthy("worker"), 60)
    assert "text/css" in site.api.get(f"{site.url}/static/agents_app/viewer.css").headers["content-type"]


def test_it_has_no_default_secret_and_does_not_run_as_root():
    text = (ROOT / "docker-compose.yml").read_text()
    assert set(re.findall(r"\$\{(\w+)(:.)?", text)) == {("SECRET_KEY", ":?"), ("POSTGRES_PASSWORD", ":?")}
    assert re.findall(r"^USER (.*)", (ROOT / "Dockerfile").read_text(), re.M) == ["agents"]
    assert not {"ports", "container_name"} & SERVICES["worker"].keys()  # Either would keep it from being scaled.


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not installed")
@pytest.mark.parametrize("secrets", [{"SECRET_KEY": "k", "POSTGRES_PASSWORD": "p"}, {}])
def test_compose_accepts_it_only_with_the_secrets(tmp_path, secrets):
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    environment = {"PATH": os.environ["PATH"], **secrets}
    done = subprocess.run(["docker-compose", "config"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode == 0) == bool(secrets), done.stderr
