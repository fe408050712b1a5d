"""From the views to the database, through `TestFleet`."""

import pytest
from django.contrib.auth.models import Permission
from django.db import transaction
from django.test import Client
from shop.models import Refund
from shop.views import start_conversation


@pytest.fixture
def staff(transactional_db, django_user_model):
    sam = django_user_model.objects.create(username="sam")
    sam.user_permissions.add(Permission.objects.get(codename="add_refund"))
    browser = Client()
    browser.force_login(sam)
    return browser


@pytest.fixture
def review(client, fleet, alice, lamp):
    """Alice has asked for a refund and answered the agent's question. This is the handoff."""
    client.force_login(alice)
    client.post("/", {"text": "It came broken."})
    run = fleet.client.run(alice.conversations.get().run_id)
    fleet.advance(0)  # runs the job until it waits
    assert "Brass lamp" in run.info().waits[0].question
    run.answer("The lamp")
    return fleet.wait(run.id)


def decide(browser, packet, resolution):
    form = {"packet_id": packet.id, "action_id": packet.actions[-1].id, "resolution": resolution}
    return browser.post("/refunds/decide/", form, follow=True)


@pytest.mark.parametrize(("resolution", "refunds"), [("approve", 1), ("reject", 0)])
def test_staff_decide_once(fleet, staff, review, resolution, refunds):
    assert "It came broken." in staff.get("/refunds/").text
    assert "No refund is waiting." in decide(staff, review, resolution).text
    assert " by sam" in decide(staff, review, "approve").text
    assert fleet.wait(review.run_id).ok
    assert Refund.objects.count() == refunds


def test_a_customer_cannot_approve(client, review):
    assert decide(client, review, "approve").status_code == 403


def test_only_its_customer_gets_a_token_for_a_conversation(client, fleet, alice, bobs_rug):
    page = f"/support/{start_conversation(alice, 'Hello').pk}/access/"
    assert client.get(page).status_code == 302
    client.force_login(bobs_rug.customer)
    assert client.get(page).status_code == 404
    client.force_login(alice)
    assert client.get(page).json()["token"]


def test_a_rollback_starts_no_run(fleet, alice):
    with transaction.atomic():
        start_conversation(alice, "Hello")
        transaction.set_rollback(True)
    assert fleet.client.runs() == []
