from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from agents_app.models import ModelProfile
from agents_app.runtime.engine import backoff

PRICES = {"big": (10, 30), "small": (1, 2), "spare": (3, 5)}
"""Dollars for a million tokens, in and out. Any other model has no price."""


def price_of(model, tokens):
    return sum(Decimal(price * count) for price, count in zip(PRICES[model], tokens, strict=True)) / 1_000_000


@pytest.fixture
def priced(transactional_db, monkeypatch):
    """Prices for the models above, and retries without delay."""
    for model, (sent, received) in PRICES.items():
        ModelProfile.objects.create(pattern=model, input_price=sent, output_price=received)
    monkeypatch.setattr(backoff.random, "uniform", lambda low, high: 0)


@pytest.fixture
def days_ago(monkeypatch):
    """Sets this process's clock back, and returns the date that it then shows."""
    real = timezone.now

    def go(days):
        monkeypatch.setattr(timezone, "now", lambda: real() - timedelta(days=days))
        return timezone.localdate().isoformat()

    return go


@pytest.fixture
def usage(admin_client):
    """Reads the API, as (runs, failed, input tokens, output tokens, cost) for each key."""

    def read(by, client=admin_client, **query):
        response = client.get("/api/v1/usage/", {"by": by, **query})
        assert response.status_code == 200, response.text
        columns = ("runs", "failed", "input_tokens", "output_tokens", "cost")
        return {row["key"]: tuple(row[name] for name in columns) for row in response.json()["results"]}

    return read
