"""The records that an application's handlers and its Sentry get from tools, under `TestFleet`."""

import io
import logging
import threading
import traceback
from dataclasses import dataclass, field

import pytest
import sentry_sdk
from pydantic import SecretStr

from roundsman import Agent, Call, Say, Scripted, tool
from roundsman.runtime.scrubbing import MASK
from roundsman_kit import TestFleet
from tests.support.sentry import Sentry

PASSWORD = "48151623"
logger = logging.getLogger("shop")


@dataclass
class Login:
    password: str


@dataclass
class DiscreetLogin:
    password: str = field(repr=False)


def run(work, is_async=False, password=PASSWORD, **settings):
    """Run a tool that passes its secret argument to `work`, and return the packet."""

    def sync(password: SecretStr) -> None:
        work(password.get_secret_value())

    async def on_the_loop(password: SecretStr) -> None:
        sync(password)

    log_in = tool(effect="read", name="log_in")(on_the_loop if is_async else sync)
    script = Scripted([Call("log_in", password=password), Say("Done.")])
    with TestFleet(Agent("clerk", model=script, tools=[log_in], **settings)) as fleet:
        return fleet.run("The confidential job")


@pytest.fixture
def records(caplog):
    return lambda: [record for record in caplog.records if record.name == "shop"]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_record_has_the_runs_id_unless_it_names_its_own(records, is_async):
    def work(_):
        logger.warning("first")
        logger.warning("second", extra={"run_id": "theirs"})

    handlers, level = list(logging.root.handlers), logging.root.level
    packet = run(work, is_async)
    logger.warning("outside")
    assert [record.run_id for record in records()] == [packet.run_id, "theirs", None]
    assert (logging.root.handlers, logging.root.level) == (handlers, level)


def in_a_thread(password):
    thread = threading.Thread(target=logger.warning, args=["%s", password])
    thread.start()
    thread.join()


def in_a_cycle(password):
    form = {"password": password}
    logger.warning("sent", extra={"form": form.setdefault("self", form)})


@pytest.mark.parametrize(
    "work",
    [
        lambda password: logger.warning(f"sent {password}"),
        lambda password: logger.warning("sent %d", int(password)),
        lambda password: logger.warning("sent %s%s", password[:4], password[4:]),
        lambda password: logger.warning("sent %(user)s", {"user": "ann", "password": password}),
        lambda password: logger.warning(Login(password)),
        lambda password: logger.warning("sent", extra={"all": [{password: (Login(password),)}]}),
        lambda password: logger.warning("sent", extra={"raw": password.encode()}),
        lambda password: logger.warning("sent", extra={"error": OSError(password)}),
        in_a_thread,
        in_a_cycle,
    ],
)
def test_no_field_of_a_record_has_the_runs_secret(records, work):
    run(work)
    (record,) = records()
    shown = f"{record.getMessage()} {vars(record)}"
    assert MASK in shown and PASSWORD not in shown


def test_what_has_no_secret_is_passed_as_it_is(records):
    error, login = OSError("plain"), Login("open")
    run(lambda _: logger.warning("%s", login, exc_info=error, extra={"login": login}))
    (record,) = records()
    assert record.args[0] is record.login is login and record.exc_info[1] is error


def test_a_logged_exception_keeps_its_shape_and_is_not_changed(records):
    errors = []

    def work(password):
        try:
            try:
                raise ExceptionGroup(f"both {password}", [KeyError(password), OSError("plain")])
            except ExceptionGroup as group:
                group.add_note(f"tried {password}")
                raise ValueError("failed") from group
        except ValueError as error:
            errors.append(error)
            logger.exception("failed")

    run(work)
    real, shown = (
        "".join(traceback.format_exception(e)) for e in (*errors, records()[0].exc_info[1])
    )
    assert real.count(PASSWORD) == 3
    assert shown == real.replace(PASSWORD, MASK)


def test_a_secret_that_is_a_common_word_spoils_no_traceback(caplog):
    run(lambda _: logger.warning("failed", exc_info=OSError("plain")), password="class")
    assert "OSError: plain" in caplog.text


def test_what_a_formatter_adds_is_masked(monkeypatch):
    class Prying(logging.Formatter):
        def format(self, record):
            return str(vars(record.login))

    handler = logging.StreamHandler(out := io.StringIO())
    handler.setFormatter(Prying())
    monkeypatch.setattr(logger, "handlers", [handler])
    run(lambda password: logger.warning("sent", extra={"login": DiscreetLogin(password)}))
    assert out.getvalue() == f"{{'password': '{MASK}'}}\n"


@pytest.fixture
def sentry():
    """Sentry without its integrations, which would patch libraries for all later tests."""
    with Sentry() as server:
        sentry_sdk.init(server.dsn, default_integrations=False)
        yield server
        sentry_sdk.get_client().close()
        sentry_sdk.get_global_scope().set_client(None)


def fail(password):
    raise ValueError(f"refused {password}")


def test_a_hooks_exception_is_reported_too(sentry):
    packet = run(
        print, policy=lambda call, run: fail(call.arguments["password"].get_secret_value())
    )
    sentry_sdk.flush()
    (event,) = sentry.events_of(packet.run_id)
    assert event["exception"]["values"][0]["value"] == f"refused {MASK}"
    assert PASSWORD not in sentry.text


def test_the_applications_hook_may_drop_an_event(sentry):
    seen = []
    sentry_sdk.get_client().options["before_send"] = lambda _, hint: seen.append(
        hint["exc_info"][0]
    )
    run(fail)
    sentry_sdk.flush()
    assert (seen, sentry.events) == ([ValueError], [])


def test_a_short_secret_does_not_spoil_an_events_ids(sentry):
    def work(password):
        sentry_sdk.capture_event({"event_id": password * 8, "message": password})

    run(work, password="1234")
    sentry_sdk.flush()
    assert [(e["event_id"], e["message"]) for e in sentry.events] == [("1234" * 8, MASK)]


def test_a_secret_that_sentry_would_cut_short_is_masked_first(sentry):
    sentry_sdk.get_client().options["max_value_length"] = 30
    run(fail, password="hunter2-" + "x" * 40)
    sentry_sdk.flush()
    assert len(sentry.events) == 1 and "hunter2-x" not in sentry.text
