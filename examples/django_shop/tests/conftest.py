import pytest
from shop import views
from shop.agents import support
from shop.script import play_the_model

from roundsman import Scripted
from roundsman_kit import TestFleet


# Tools run in other threads, on connections of their own, so they see only committed rows. Hence
# `transactional_db`: the usual `db` keeps a test inside one transaction, which never commits.
@pytest.fixture
def alice(transactional_db, django_user_model):
    return django_user_model.objects.create(username="alice")


@pytest.fixture
def lamp(alice):
    return alice.orders.create(item="Brass lamp", usd=89)


@pytest.fixture
def bobs_rug(transactional_db, django_user_model):
    return django_user_model.objects.create(username="bob").orders.create(item="Wool rug", usd=310)


@pytest.fixture
def fleet(transactional_db, monkeypatch):
    """The agent on a fleet inside the test, which the views talk to in place of Redis."""
    with TestFleet(support, model=Scripted(play_the_model)) as fleet:
        monkeypatch.setattr(views, "agents", fleet.client)
        yield fleet
