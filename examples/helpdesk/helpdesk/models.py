from django.contrib.auth.models import User
from django.db import models
from django.urls import reverse


class Organisation(models.Model):
    """A tenant: a company whose customers file tickets here."""

    name = models.CharField(max_length=100)
    billing_email = models.EmailField()

    def __str__(self) -> str:
        return self.name

    @property
    def account(self) -> str:
        return f"org:{self.pk}"


class Membership(models.Model):
    """Ties a customer or a member of staff to one organisation."""

    user = models.OneToOneField(User, models.CASCADE)
    organisation = models.ForeignKey(Organisation, models.CASCADE)

    def __str__(self) -> str:
        return f"{self.user} at {self.organisation}"


class Article(models.Model):
    organisation = models.ForeignKey(Organisation, models.CASCADE)
    title = models.CharField(max_length=200)
    text = models.TextField()

    def __str__(self) -> str:
        return self.title

    def get_absolute_url(self) -> str:
        return reverse("article", args=[self.pk])


class Ticket(models.Model):
    organisation = models.ForeignKey(Organisation, models.CASCADE)
    customer = models.ForeignKey(User, models.CASCADE)
    text = models.TextField(max_length=5000)
    team = models.CharField(max_length=20, blank=True)
    urgent = models.BooleanField(default=False)

    class Meta:
        ordering = ["-pk"]

    def __str__(self) -> str:
        return f"Ticket {self.pk}"  # Not its text, which the admin's history would keep after an erasure.

    def get_absolute_url(self) -> str:
        return reverse("ticket", args=[self.pk])
