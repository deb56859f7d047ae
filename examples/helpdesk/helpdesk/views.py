from django import forms
from django.contrib import auth, messages
from django.contrib.auth.decorators import login_required
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse, HttpResponseForbidden
from django.shortcuts import get_object_or_404, redirect, render

from agents_app import TooMany

from .models import Article, Ticket
from .tenants import organisation_of
from .tickets import erase_customer, file_ticket, wait_for_triage


class LoggedInRequest(HttpRequest):
    user: User


class TicketForm(forms.Form):
    text = forms.CharField(label="What do you need help with?", max_length=5000, widget=forms.Textarea({"rows": 4}))


@login_required
def tickets(request: LoggedInRequest) -> HttpResponse:
    organisation = organisation_of(request.user)
    if request.user.is_staff or not organisation:
        return redirect("admin:index")
    form, status = TicketForm(request.POST or None), 200
    if form.is_valid():
        try:
            return redirect(file_ticket(organisation, request.user, form.cleaned_data["text"]))
        except TooMany:
            # The error's own message has the organisation's figures, which are not for its customers.
            form.add_error(None, f"{organisation} cannot take more tickets at the moment. Yours was not filed.")
            status = 429
    values = {"form": form, "organisation": organisation, "tickets": Ticket.objects.filter(customer=request.user)}
    return render(request, "helpdesk/tickets.html", values, status=status)


@login_required
def ticket(request: LoggedInRequest, pk: int) -> HttpResponse:
    found = get_object_or_404(Ticket, pk=pk, customer=request.user)
    triage = wait_for_triage(found)
    response = render(request, "helpdesk/ticket.html", {"ticket": found, "triage": triage})
    if triage.pending:
        response["Refresh"] = "1"
    return response


@login_required
def article(request: LoggedInRequest, pk: int) -> HttpResponse:
    found = get_object_or_404(Article, pk=pk, organisation=organisation_of(request.user))
    return render(request, "helpdesk/article.html", {"article": found})


@login_required
def erase(request: LoggedInRequest) -> HttpResponse:
    if request.user.is_staff:
        return HttpResponseForbidden("Only customers can erase their own data.")
    if request.method != "POST":
        return render(request, "helpdesk/erase.html")
    erase_customer(request.user)
    auth.logout(request)
    messages.success(request, "Your login, your tickets, their triage and your chats have been erased.")
    return redirect("login")
