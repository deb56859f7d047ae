"""The site, as a host with its own pages, tools and languages."""

from agentsite.settings import *  # noqa: F403
from agentsite.settings import DATA_DIR, INSTALLED_APPS, MIDDLEWARE

INSTALLED_APPS += ["tests.browser.host"]
MIDDLEWARE.insert(
    MIDDLEWARE.index("django.middleware.common.CommonMiddleware"), "django.middleware.locale.LocaleMiddleware"
)
CSRF_HEADER_NAME = "HTTP_X_XSRF_TOKEN"
LOCALE_PATHS = [DATA_DIR / "locale"]
ROOT_URLCONF = "tests.browser.host.urls"
