"""An approval covers the call as it will run, whatever is deployed in between."""

from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from roundsman import Agent, Call, Deny, Scripted, TransientError, tool
from roundsman.store.redis.connection import run_blocking
from roundsman_worker.agents import LoadedAgent
from tests.integration.agents.helpers import DONE

STEPS = [Call("refund", order="1"), DONE]


@pytest.fixture
def paid():
    return []


def refund_of(default, paid, effect="unsafe", **rules):
    @tool(effect=effect, **rules)
    def refund(order: str, amount: int = default):
        paid.append(amount)
        if effect == "idempotent":
            raise TransientError("the bank is busy")

    return refund


@pytest.mark.parametrize("approved_before_the_deploy", [False, True])
def test_the_default_that_was_shown_is_paid(site, paid, approved_before_the_deploy):
    old = site(STEPS, refund_of(10, paid, approval=True))
    review = old.run("Go.")
    if approved_before_the_deploy:
        old.client.resolve(review.id, "approve", by="on-call")
    new = site(STEPS, refund_of(1000, paid, approval=True), replaces=old)
    if not approved_before_the_deploy:
        new.client.resolve(review.id, "approve", by="on-call")
    assert (new.wait(review.run_id).reason, paid) == ("end_turn", [10])
    assert review.actions[0].arguments == {"order": "1", "amount": 10}


def test_so_is_a_nested_one(site, paid):
    def release(default):
        class Line(BaseModel):
            amount: int = default

        @tool(effect="unsafe", approval=True)
        def refund(lines: list[Line]):
            paid.extend(line.amount for line in lines)

        return [Call("refund", lines=[{}, {"amount": 5}]), DONE], refund

    review = (old := site(*release(10))).run("Go.")
    site(*release(1000), replaces=old).resolve(review, "approve")
    assert paid == [10, 5]


def test_so_is_that_of_a_denied_call_that_a_person_allows(site, paid):
    terms = {"policy": lambda call, run: Deny("Not today."), "max_denials": 0}
    denied = (old := site(STEPS, refund_of(10, paid), **terms)).run("Go.")
    new = site(STEPS, refund_of(1000, paid), replaces=old, **terms)
    assert (new.resolve(denied, "resume", allow="1-1").reason, paid) == ("end_turn", [10])


def test_a_new_parameter_is_put_to_a_person(site, paid):
    @tool(effect="unsafe", approval=True)
    def refund(order: str):
        paid.append(10)

    review = (old := site(STEPS, refund)).run("Go.")
    new = site(STEPS, refund_of(1000, paid, approval=True), replaces=old)
    again = new.resolve(review, "approve")
    assert (again.reason, paid) == ("review_required", [])
    assert again.actions[0].arguments == {"order": "1", "amount": 1000}
    assert (new.resolve(again, "approve").reason, paid) == ("end_turn", [1000])


def test_so_is_a_value_that_the_tool_now_reads_in_another_way(site, paid):
    @tool(effect="unsafe", approval=True)
    def refund(order: str, amount: Annotated[int, AfterValidator(lambda euros: euros * 100)] = 10):
        paid.append(amount)

    review = (old := site(STEPS, refund_of(10, paid, approval=True))).run("Go.")
    again = site(STEPS, refund, replaces=old).resolve(review, "approve")
    assert (again.reason, paid) == ("review_required", [])


def test_an_approved_call_that_no_longer_fits_is_no_success(site, paid):
    @tool(effect="unsafe", approval=True)
    def refund(order: str, amount: int, iban: str):
        paid.append(amount)

    review = (old := site(STEPS, refund_of(10, paid, approval=True))).run("Go.")
    packet = site(STEPS, refund, replaces=old).resolve(review, "approve")
    assert (packet.reason, paid) == ("policy_denied", [])


def test_a_retry_does_not_send_other_values_under_the_same_key(site, paid):
    old = site(STEPS, refund_of(10, paid, "idempotent"))
    run = old.client.submit("clerk", "Go.")
    old.advance(0)
    packet = site(STEPS, refund_of(1000, paid, "idempotent"), replaces=old).wait(run.id)
    assert (packet.ok, paid) == (False, [10])


@pytest.mark.parametrize("hint", [Decimal, Annotated[int, AfterValidator(lambda usd: usd * 100)]])
def test_a_default_that_cannot_be_written_out_is_told_and_not_changed_unseen(site, paid, hint):
    def release(default):
        @tool(effect="unsafe", approval=True)
        def refund(order: str, amount: hint = default):
            paid.append(amount)

        return refund

    review = (old := site(STEPS, release(10))).run("Go.")
    assert "amount=10." in review.actions[0].review_reason
    new = site(STEPS, release(1000), replaces=old)
    again = new.resolve(review, "approve")
    assert ("amount=1000." in again.actions[0].review_reason, paid) == (True, [])
    assert (new.resolve(again, "approve").ok, paid) == (True, [1000])


def test_a_default_can_be_edited_while_only_an_older_release_is_registered(site, paid):
    new = site(STEPS, refund_of(10, paid, approval=True))
    review = new.run("Go.")
    older = LoadedAgent(Agent(review.agent, model=Scripted(STEPS))).manifest
    run_blocking(new._store.fleet.register([older]))
    new.resolve(review, "approve", arguments={"order": "1", "amount": 5})
    assert paid == [5]
