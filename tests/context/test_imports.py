"""The package exports a model, and is still imported before Django is set up."""

import os
import subprocess
import sys

import agents_app
from agents_app import models
from tests.support.site import ROOT


def test_run_is_exported():
    assert agents_app.Run is models.Run
    assert not hasattr(agents_app, "Step")


def test_a_star_import_needs_no_settings():
    env = {name: value for name, value in os.environ.items() if name != "DJANGO_SETTINGS_MODULE"}
    subprocess.run([sys.executable, "-c", "from agents_app import *"], cwd=ROOT, env=env, check=True)
