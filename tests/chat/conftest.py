from uuid import uuid4

import pytest
from django.contrib.auth.models import User
from django.test import Client


class Customer:
    """Someone at the widget's routes, with cookies and the CSRF check of a browser."""

    def __init__(self, base, user=None, **defaults):
        self.base, self.user, self.client = base, user, Client(enforce_csrf_checks=True, **defaults)
        if user:
            self.client.force_login(user)
        self.csrf = self.get("conversations/").json().get("csrf_token", "")

    def get(self, path, **query):
        return self.client.get(self.base + path, query)

    def post(self, path, body=None):
        headers = {"X-CSRFToken": self.csrf}
        return self.client.post(self.base + path, body or {}, content_type="application/json", headers=headers)

    def send(self, text, id=None, to="first"):
        return self.post(f"conversations/{to}/messages/", {"id": id or str(uuid4()), "text": text})

    def exchanges(self, name="first"):
        return self.get(f"conversations/{name}/").json()["exchanges"]

    def reply(self, name="first"):
        return self.exchanges(name)[-1]["reply"]


@pytest.fixture
def visitor(transactional_db):
    return lambda agent="helper", **defaults: Customer(f"/chat/{agent}/", **defaults)


@pytest.fixture
def member(transactional_db):
    """Makes a customer who is logged in, and has no permissions."""
    return lambda agent="helper", name="member": Customer(
        f"/chat/{agent}/", User.objects.get_or_create(username=name)[0]
    )
