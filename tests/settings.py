"""The site's settings, cut off from the developer's own keys, data and services."""

import atexit
import os
import shutil
import tempfile

_PROVIDERS = ("OPENAI_", "ANTHROPIC_", "OLLAMA_", "GROQ_", "GEMINI_", "DEEPSEEK_", "OPENROUTER_", "BRAVE_", "SEARXNG_")
_SITE = ("DATABASE_URL", "REDIS_URL", "SECRET_KEY", "HTTPS", "ALLOWED_HOSTS", "DEBUG", "AGENTS_", "OTEL_")
for _name in list(os.environ):
    if _name.startswith(_PROVIDERS + _SITE) and not _name.startswith(("AGENTS_TEST_", "AGENTS_LIVE_")):
        del os.environ[_name]

_folder = os.environ["AGENTS_DATA_DIR"] = tempfile.mkdtemp(prefix="agents-tests-")
atexit.register(shutil.rmtree, _folder, ignore_errors=True)
_cwd = os.getcwd()
os.chdir(_folder)  # Where there is no .env file.
from agentsite.settings import *  # noqa: E402, F403

os.chdir(_cwd)

# A file and not memory, so that tests use threads as production does. It need not survive a power cut.
DATABASES["default"]["TEST"] = {"NAME": os.path.join(_folder, "test.sqlite3")}  # noqa: F405
DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"  # noqa: F405
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
INSTALLED_APPS += ["tests.shop"]  # noqa: F405
