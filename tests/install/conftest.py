import subprocess
import sys

import pytest

from tests.support.site import ROOT


def uv(*arguments):
    done = subprocess.run([sys.executable, "-m", "uv", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    uv("build", "--wheel", "--out-dir", folder := tmp_path_factory.mktemp("dist"), ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture
def install(site):
    """Makes the site run from an environment that holds only this package and what it asks for."""

    def install(source):
        uv("venv", "--python", sys.executable, folder := site.folder / "venv")
        site.python, site.manager = folder / "bin" / "python", folder / "bin" / "agentsite"
        uv("pip", "install", "--python", site.python, "--constraints", ROOT / "requirements.txt", source)
        del site.environment["PYTHONPATH"]

    return install
