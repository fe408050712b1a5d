"""`celery_tool` in `TestFleet`, where a task runs in the process. No broker is reached."""

from datetime import date
from decimal import Decimal

import pytest
from celery import Celery, Task
from pydantic import BaseModel, SecretStr

from roundsman import (
    Agent,
    Call,
    NotHappened,
    Say,
    Scripted,
    SetupError,
    ToolContext,
    ToolError,
    TransientError,
)
from roundsman.authoring.tasks import RUN_IN_PROCESS
from roundsman.contrib import celery as contrib
from roundsman.contrib.celery import celery_tool
from roundsman_kit.testing import TestFleet
from tests.support.processes import free_port


@pytest.fixture
def app(tmp_path):
    nowhere = f"redis://127.0.0.1:{free_port()}"
    with Celery("shop", broker=nowhere, backend=f"file://{tmp_path}", set_as_current=False) as app:
        yield app


def fleet_with(tool, **arguments):
    model = Scripted([Call(tool.name, **arguments), Say("Done.")])
    return TestFleet(Agent("clerk", model=model, tools=[tool]))


def run(tool, **arguments):
    with fleet_with(tool, **arguments) as fleet:
        return fleet.run("Go.")


def refund(order: int, why: str = "none") -> str:
    """Refund an order.

    Args:
        order: Its number.
    """
    return f"{order} {why}"


def bound_refund(self, order: int, why: str = "none") -> str:
    return refund(order, why)


bound_refund.__doc__ = refund.__doc__


class Refund(Task):
    name = "shop.refund"
    run = bound_refund


@pytest.mark.parametrize(
    "declare",
    [
        lambda app: app.task(refund, name="shop.refund", shared=False),
        lambda app: app.task(bound_refund, name="shop.refund", shared=False, bind=True),
        lambda app: app.task(
            bound_refund, name="shop.refund", shared=False, bind=True, autoretry_for=[OSError]
        ),
        lambda app: app.task(refund, name="shop.refund", shared=False, pydantic=True),
        lambda app: app.register_task(Refund()),
    ],
)
def test_every_kind_of_task_gives_its_functions_schema(app, declare):
    tool = celery_tool(declare(app), effect="unsafe")
    assert (tool.name, tool.definition.description) == ("refund", "Refund an order.")
    assert tool.definition.parameters["properties"] == {
        "order": {"type": "integer", "description": "Its number."},
        "why": {"type": "string", "default": "none"},
    }
    assert run(tool, order=7).actions[0].result == tool(7) == "7 none"


class Address(BaseModel):
    city: str


def test_arguments_arrive_as_they_are_annotated(app):
    @app.task(pydantic=True, shared=False)
    def ship(to: Address, on: date, usd: list[Decimal]) -> str:
        return f"{to.city} {on.weekday()} {sum(usd)}"

    packet = run(celery_tool(ship, "unsafe"), to={"city": "Oslo"}, on="2027-01-04", usd=["0.1", 2])
    assert packet.actions[0].result == "Oslo 0 2.1"


@pytest.mark.parametrize(
    ("effect", "options", "error", "expected"),
    [
        ("unsafe", {}, OSError, ("effect_unknown", 1)),
        ("idempotent", {}, OSError, ("effect_unknown", 1)),
        ("idempotent", {"retries": 1}, OSError, ("end_turn", 2)),
        ("unsafe", {"reconcile": lambda ctx: NotHappened()}, OSError, ("end_turn", 2)),
        ("unsafe", {}, TransientError, ("end_turn", 2)),
        ("unsafe", {}, ToolError, ("end_turn", 1)),
        ("read", {}, OSError, ("end_turn", 1)),
    ],
)
def test_a_task_that_raises_is_sent_again_only_where_that_is_safe_and_wanted(
    app, effect, options, error, expected
):
    requests = []

    @app.task(bind=True, shared=False)
    def pay(self):
        requests.append((self.request.id, self.request.headers["roundsman_idempotency_key"]))
        if len(requests) == 1:
            raise error("No.")

    packet = run(celery_tool(pay, effect, **options))
    assert (packet.reason, len({id for id, _ in requests})) == expected
    assert {key for _, key in requests} == {packet.actions[0].idempotency_key}


def test_celerys_retries_are_one_attempt_and_approval_comes_first(app):
    tries = []

    @app.task(autoretry_for=[OSError], shared=False)
    def pay(usd: int):
        tries.append(usd)
        if len(tries) < 3:
            raise OSError

    with fleet_with(celery_tool(pay, "unsafe", approval=lambda usd: usd > 100), usd=250) as fleet:
        review = fleet.run("Go.")
        assert (review.reason, tries) == ("review_required", [])
        packet = fleet.resolve(review, "approve")
    assert (packet.ok, packet.actions[0].attempts, tries) == (True, 1, [250] * 3)


def test_a_broker_that_is_down_is_no_effect(app, monkeypatch):
    monkeypatch.setattr(contrib, "RUN_IN_PROCESS", type(RUN_IN_PROCESS)("never", default=False))
    monkeypatch.setitem(contrib.CONNECT_RETRIES, "max_retries", 0)
    packet = run(celery_tool(app.task(refund, shared=False), "unsafe"), order=7)
    (action,) = packet.actions
    assert (packet.reason, action.status, action.attempts) == ("tool_exhausted", "failed", 3)
    assert "broker or result backend is unavailable" in action.error


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"result_backend": None}, "has no result backend"),
        ({"result_backend": "rpc://"}, "rpc result backend"),
        ({"result_backend": "cache+memory://"}, "not shared between processes"),
        ({"result_backend": "nonsense://"}, "opening its result backend raised"),
        ({"task_ignore_result": True}, "ignore_result=False"),
    ],
)
def test_a_task_whose_result_cannot_come_is_refused_before_any_job(app, settings, message):
    app.conf.update(settings)
    tool = celery_tool(app.task(refund, shared=False), "read")
    with pytest.raises(SetupError, match=message):
        fleet_with(tool)


def test_an_eager_app_needs_no_result_backend(app):
    app.conf.update(result_backend=None, task_always_eager=True)
    tool = celery_tool(app.task(refund, shared=False), "read")
    assert run(tool, order=7).actions[0].result == "7 none"


def test_what_cannot_be_a_tool_is_refused_as_it_is_declared(app):
    def untyped(order): ...
    def with_secret(key: SecretStr): ...
    def with_context(ctx: ToolContext): ...

    for task, options, message in [
        (refund, {}, "takes a Celery task, not a function"),
        (app.task(refund, shared=False).s(7), {}, "takes a Celery task, not a Signature"),
        (app.task(refund, shared=False), {"effect": None}, "needs an effect"),
        (app.task(refund, shared=False), {"timeout_s": 1e9}, "366 days"),
        (app.task(refund, shared=False), {"retrys": 1}, "retrys"),
        (app.task(untyped, shared=False), {}, "type annotation"),
        (app.task(with_secret, shared=False), {}, "cannot take a secret"),
        (app.task(with_context, shared=False), {}, "cannot take a ToolContext"),
    ]:
        with pytest.raises(SetupError, match=message):
            celery_tool(task, **{"effect": "read", **options})
