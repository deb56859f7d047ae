import pytest

from tests.api.conftest import api  # noqa: F401
from tests.shop.models import Order


@pytest.fixture
def order(person):
    return Order.objects.create(owner=person(), item="Secret teapot")
