"""The pages. They reach the agent through Redis, and import none of its code."""

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import permission_required
from django.db import transaction
from django.http import HttpResponseBadRequest, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.text import Truncator
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from roundsman import Client, Rejected
from roundsman.contrib.django import submit_on_commit
from shop.forms import DecisionForm, HelpForm
from shop.models import Order

agents = Client()
may_refund = permission_required("shop.add_refund", raise_exception=True)


def orders(request):
    form = HelpForm(request.POST or None)
    if form.is_valid():
        return redirect("chat", start_conversation(request.user, form.cleaned_data["text"]).pk)
    own = request.user.orders.select_related("refund")
    return render(request, "shop/orders.html", {"orders": own, "form": form})


@transaction.atomic
def start_conversation(customer, text):
    """If the conversation cannot be saved, no run starts."""
    run_id = submit_on_commit("support", text, data={"customer_id": customer.pk}, client=agents)
    return customer.conversations.create(subject=Truncator(text).chars(80), run_id=run_id)


def chat(request, pk):
    conversation = get_object_or_404(request.user.conversations, pk=pk)
    return render(request, "shop/chat.html", {"conversation": conversation})


@never_cache
def chat_access(request, pk):
    """Lets the page talk to the dispatcher itself, so that no stream ties up a thread here."""
    run = agents.run(get_object_or_404(request.user.conversations, pk=pk).run_id)
    url = f"{settings.SUPPORT_API_URL}/runs/{run.id}"
    return JsonResponse({"url": url, "token": run.token(ttl_s=600)})


@may_refund
def refunds(request):
    waiting = [
        (packet, action, Order.objects.get(id=action.arguments["order_id"]))
        for packet in agents.handoffs(agent="support", reason="review_required")
        for action in packet.actions
        if action.status == "awaiting_review"
    ]
    return render(request, "shop/refunds.html", {"waiting": waiting})


@may_refund
@require_POST
def decide(request):
    form = DecisionForm(request.POST)
    if not form.is_valid():
        return HttpResponseBadRequest("That is not a decision.")
    try:
        agents.resolve(**form.cleaned_data, by=request.user.get_username())
    except Rejected as refusal:  # as when a colleague has just decided it
        messages.error(request, str(refusal))
    return redirect("refunds")
