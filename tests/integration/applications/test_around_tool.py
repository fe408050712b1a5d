"""`around_tool` is entered around each attempt, where the tool runs, and changes no outcome."""

import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar

import pytest
from sqlalchemy import create_engine, select, text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, scoped_session, sessionmaker

from roundsman import Call, Happened, SetupError, ToolError, TransientError, tool
from roundsman_kit.testing import TestFleet
from tests.integration.agents.helpers import spy
from tests.support.stage import agent

tenant = ContextVar("tenant", default=None)


def play(work, around, **job):
    with TestFleet(agent("clerk", [Call(work.name)], work, around_tool=around)) as fleet:
        return fleet.run("Go.", **job)


def scope(seen):
    @contextmanager
    def around(ctx):
        seen.append(("enter", ctx.tool, ctx.attempt, threading.get_ident()))
        token = tenant.set(ctx.tenant)
        try:
            yield
        finally:
            tenant.reset(token)
            seen.append(("exit", ctx.tool, ctx.attempt, threading.get_ident()))

    return around


def async_scope(seen):
    @asynccontextmanager
    async def around(ctx):
        with scope(seen)(ctx):
            yield

    return around


def whose():
    return [tenant.get(), threading.get_ident()]


async def whose_async():
    return whose()


def whose_lazily():
    return (each() for each in (tenant.get, threading.get_ident))


@pytest.mark.parametrize("function", [whose, whose_async, whose_lazily])
@pytest.mark.parametrize("kind", [scope, async_scope])
def test_the_tool_runs_inside_it(function, kind):
    seen = []
    packet = play(tool("read", name="work")(function), kind(seen), tenant="acme")
    saw, thread = packet.actions[0].result
    assert saw == "acme"
    assert [each[:3] for each in seen] == [("enter", "work", 1), ("exit", "work", 1)]
    if kind is scope or function is whose_async:
        assert {each[3] for each in seen} == {thread}


def test_each_attempt_and_a_reconcile_get_their_own():
    seen = []
    failures = TransientError("Busy."), RuntimeError()
    work = spy("unsafe", *failures, reconcile=lambda ctx, n: Happened(tenant.get()))
    assert play(work, scope(seen), tenant="acme").actions[0].result == "acme"
    assert [attempt for what, _, attempt, _ in seen if what == "enter"] == [1, 2, 2]


async def fail_async():
    raise RuntimeError


@pytest.mark.parametrize("work", [spy("unsafe", RuntimeError()), tool("unsafe")(fail_async)])
def test_it_cannot_turn_a_failure_into_a_success(work):
    assert play(work, lambda ctx: suppress(RuntimeError)).reason == "effect_unknown"


def test_a_write_whose_commit_fails_is_in_doubt():
    @contextmanager
    def around(ctx):
        yield
        raise ConnectionError

    assert play(spy("unsafe"), around).reason == "effect_unknown"


@pytest.mark.parametrize("around", [lambda ctx: 1 / 0, lambda ctx: "no manager"])
def test_if_it_cannot_be_entered_the_tool_is_not_called_and_not_in_doubt(around):
    work = spy("unsafe")
    packet = play(work, around)
    assert (packet.reason, work.seen) == ("tool_exhausted", [])
    assert "around_tool raised" in packet.detail


def test_it_can_refuse_a_call_in_words_for_the_model():
    def around(ctx):
        raise ToolError("This tenant is suspended.")

    assert play(spy("unsafe"), around).actions[0].error == "This tenant is suspended."


def test_a_forgotten_decorator_is_named():
    def around(ctx):
        yield

    with pytest.raises(SetupError, match="@contextmanager"):
        agent("clerk", [], around_tool=around)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)


def test_a_session_is_committed_or_rolled_back_and_its_rows_are_read_inside_it(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path}/shop.db")
    Base.metadata.create_all(engine)
    session = scoped_session(sessionmaker(engine))

    @contextmanager
    def in_transaction(ctx):
        try:
            with session.begin():
                yield
        finally:
            session.remove()

    @tool(effect="unsafe")
    def place(id: int):
        session.add(Order(id=id))
        session.flush()
        if id == 13:
            raise ToolError("Not that one.")
        return session.scalars(select(Order))

    steps = [Call("place", id=13), Call("place", id=14)]
    with TestFleet(agent("clerk", steps, place, around_tool=in_transaction)) as fleet:
        assert fleet.run("Go.").actions[1].result == [{"id": 14}]
    assert engine.pool.checkedout() == 0
    with engine.connect() as connection:
        assert connection.execute(text("SELECT id FROM orders")).all() == [(14,)]
    engine.dispose()
