"""The route, and its token."""

import logging
from collections.abc import Iterable

from django.contrib.auth.decorators import login_not_required
from django.db import Error as DatabaseError
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, Metric, generate_latest
from prometheus_client.registry import Collector

from .. import conf
from . import counters, gauges

logger = logging.getLogger(__name__)


class _Database(Collector):
    def collect(self) -> Iterable[Metric]:
        return [*gauges.read(), *counters.read()]


@transaction.non_atomic_requests
@login_not_required
@never_cache
@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    if not (token := conf.config().metrics_token):
        return _refusal(403, 'Metrics are off. Set AGENTS["METRICS_TOKEN"] or the variable AGENTS_METRICS_TOKEN.')
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not constant_time_compare(given.strip(), token):
        response = _refusal(401, "Send the metrics token in the header Authorization: Bearer <token>.")
        response["WWW-Authenticate"] = 'Bearer realm="metrics"'
        return response
    try:
        return HttpResponse(generate_latest(_Database()), content_type=CONTENT_TYPE_PLAIN_0_0_4)
    except DatabaseError as error:
        logger.warning("The metrics could not be read: %s", conf.secrets().redact(str(error)))
        return _refusal(503, "The database is down or not migrated.")


def _refusal(status: int, message: str) -> HttpResponse:
    return HttpResponse(f"{message}\n", status=status, content_type="text/plain; charset=utf-8")
