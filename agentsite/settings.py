"""Settings from the environment and a `.env` file. With none set: SQLite and an embedded worker."""

import re
from pathlib import Path
from typing import Any

import environ
from django.core.exceptions import ImproperlyConfigured

from .private import stored_secret

env = environ.Env()
if Path(".env").is_file():
    env.read_env(".env")

BASE_DIR = Path(__file__).resolve().parent.parent
DATA_DIR = Path(env.str("AGENTS_DATA_DIR", "") or "data").resolve()
DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)

SECRET_KEY = env.ENVIRON.get("SECRET_KEY") or stored_secret(DATA_DIR / "secret_key", 32)
DEBUG = env.bool("DEBUG", False)
# Loopback always, for health checks.
ALLOWED_HOSTS = [*env.list("ALLOWED_HOSTS", default=[]), "127.0.0.1", "localhost", "[::1]"]
CSRF_TRUSTED_ORIGINS = env.list("CSRF_TRUSTED_ORIGINS", default=[])
CSRF_FAILURE_VIEW = "agents_app.viewer.guards.csrf_failure"
if env.bool("HTTPS", False):
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_REDIRECT_EXEMPT = ["^healthz$", "^metrics$"]
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True

INSTALLED_APPS = [
    "agentsite",
    "agentsite.demo",
    "agents_app",
    "rest_framework",
    "rest_framework.authtoken",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    *env.list("AGENTS_APPS", default=[]),
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "agentsite.policy.content_security_policy",
    "agentsite.static.StaticFiles",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
ROOT_URLCONF = "agentsite.urls"
WSGI_APPLICATION = "agentsite.wsgi.application"
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [BASE_DIR / "templates"],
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

database: dict[str, Any] = {"ENGINE": "django.db.backends.sqlite3", "NAME": DATA_DIR / "agents.sqlite3"}
if env.str("DATABASE_URL", ""):
    if "://" not in env.str("DATABASE_URL"):
        raise ImproperlyConfigured("DATABASE_URL must look like postgresql://user:password@host/name.")
    database = env.db_url("DATABASE_URL")
if "sqlite" in database["ENGINE"]:
    # With the default, deferred transactions, concurrent writers fail at once instead of taking turns.
    database["OPTIONS"] = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": "PRAGMA journal_mode=WAL"}
elif "postgresql" in database["ENGINE"]:
    database |= {"CONN_HEALTH_CHECKS": True, "CONN_MAX_AGE": 0}  # Django refuses a pool with any other age.
    # The pool doubles its wait after each failure to reconnect. The short limit keeps it quick after a long outage.
    pool = {"min_size": 1, "max_size": 10, "timeout": 10, "reconnect_timeout": 5}
    database["OPTIONS"] = {"pool": pool, **database.get("OPTIONS", {})}
DATABASES = {"default": database}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "agents_app:runs"
TIME_ZONE = "UTC"

MEDIA_ROOT = DATA_DIR / "uploads"  # Not served directly. The API checks access to each file.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True  # Serves the apps' static files without collectstatic.

_LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s run=%(agent_run)s: %(message)s"
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"()": "logging.Formatter", "fmt": _LOG_FORMAT, "defaults": {"agent_run": "-"}}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["console"], "level": "WARNING"},
    "loggers": {"django": {"level": "ERROR"}},
}

if env.str("REDIS_URL", "").startswith(("redis://", "rediss://")):
    # Rate limits are counted in the cache, so all web processes must share it. They go on without it if it is down.
    CACHES = {
        "default": {
            "BACKEND": "django.core.cache.backends.redis.RedisCache",
            # Celery's manual writes CERT_NONE where redis-py takes only "none".
            "LOCATION": [
                re.sub(r"(?<=ssl_cert_reqs=)CERT_(\w+)", lambda found: found[1].lower(), env.str("REDIS_URL"))
            ],
            "OPTIONS": {"socket_connect_timeout": 1, "socket_timeout": 1, "retry": None},
        }
    }

CELERY_BROKER_URL = env.str("REDIS_URL", "") or "memory://localhost/"
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_WORKER_LOG_FORMAT = CELERY_WORKER_TASK_LOG_FORMAT = _LOG_FORMAT
CELERY_WORKER_POOL = "threads"
CELERY_WORKER_CONCURRENCY = 32
CELERY_WORKER_PREFETCH_MULTIPLIER = 1

AGENTS = {
    "SQLITE_DIRS": [DATA_DIR],
    "WORKER_COMMAND": "celery -A agentsite worker",
    "PROVIDERS": {"scripted": {"model_class": "agentsite.demo.script.DemoModel"}},
    "OFFLINE_PROVIDERS": {"shop_support": "scripted", "shop_classifier": "scripted", "shop_analyst": "scripted"},
}
