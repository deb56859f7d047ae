from django.conf import settings
from django.db import models


class Order(models.Model):
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE)
    item = models.CharField(max_length=50)
    status = models.CharField(max_length=10, choices=[("open", "Open"), ("paid", "Paid")], default="open")
    total = models.DecimalField(max_digits=8, decimal_places=2, default=0)
    placed = models.DateTimeField(auto_now_add=True)
    internal_note = models.TextField(blank=True)

    def __str__(self):
        return self.item
