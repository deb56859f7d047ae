import os
import secrets
from pathlib import Path

DATA_DIR = Path(os.environ.get("HELPDESK_DATA_DIR") or Path(__file__).parents[1] / "data")
DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)


def stored_secret(name: str, size: int) -> str:
    """Generate a secret on first use, and keep it in the data folder."""
    path = DATA_DIR / name
    if not path.exists():
        path.touch(mode=0o600)
        path.write_text(secrets.token_hex(size))
    return path.read_text()


SECRET_KEY = stored_secret("secret_key", 32)
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]

INSTALLED_APPS = [
    "helpdesk",
    "agents_app",
    "rest_framework",
    "rest_framework.authtoken",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "helpdesk.middleware.staff_only",
]
ROOT_URLCONF = "helpdesk.urls"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": DATA_DIR / "helpdesk.sqlite3",
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": "PRAGMA journal_mode=WAL"},
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "tickets"
STATIC_URL = "/static/"
MEDIA_ROOT = DATA_DIR / "uploads"
TIME_ZONE = "UTC"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "handlers": {"console": {"class": "logging.StreamHandler"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
}

AGENTS = {
    "ACCOUNT_HOOK": "helpdesk.tenants.account_of",
    "API_KEY_HOOK": "helpdesk.tenants.key_of",
    # The scripts answer only while no real provider has a key.
    "PROVIDERS": {
        "scripted": {"model_class": "helpdesk.scripted.ScriptedTriage"},
        "scripted_chat": {"model_class": "helpdesk.scripted.ScriptedAssistant"},
    },
    "OFFLINE_PROVIDERS": {"triage": "scripted", "assistant": "scripted_chat"},
}
