from django.conf import settings
from django.db import models


class Order(models.Model):
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="orders")
    item = models.CharField(max_length=100)
    usd = models.DecimalField(max_digits=8, decimal_places=2)

    class Meta:
        ordering = ("id",)

    def __str__(self):
        return f"order {self.id} ({self.item}, ${self.usd})"


class Refund(models.Model):
    order = models.OneToOneField(Order, models.PROTECT)
    reason = models.TextField()
    # Of the tool call that made it. A retry of that call finds the same key here.
    idempotency_key = models.CharField(max_length=200, unique=True)

    def __str__(self):
        return f"refund of {self.order}"


class Conversation(models.Model):
    """Says whose a run is. Roundsman keeps what was said in it."""

    customer = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, related_name="conversations"
    )
    subject = models.CharField(max_length=80)
    run_id = models.CharField(max_length=64, unique=True)

    class Meta:
        ordering = ("-id",)

    def __str__(self):
        return self.subject
