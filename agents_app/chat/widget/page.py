"""The chat as a page of its own."""

from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.encoding import escape_uri_path

from ..handling import Call, Route
from ..wording import Refusal


def _page(call: Call) -> HttpResponse:
    context = {"agent": call.open().agent, "url": escape_uri_path(call.request.path)}
    return render(call.request, "agents_app/chat/page.html", context)


def _refuse(request: HttpRequest, refusal: Refusal) -> HttpResponse:
    if refusal.code == "not_authenticated":
        return redirect_to_login(request.get_full_path())
    return render(request, "agents_app/chat/refused.html", {"message": refusal.message}, status=refusal.status)


ROUTE = Route("", {"GET": _page}, is_from_page=True, refuse=_refuse)
