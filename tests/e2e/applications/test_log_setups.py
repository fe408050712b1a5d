"""What `configure_logs` makes of each way to set up logging, in a process of its own."""

import json
import subprocess
import sys

from roundsman.runtime.scrubbing import MASK
from tests.support.processes import Fleet

START = """
import logging, logging.config, sys, structlog
from roundsman.runtime.log_records import LoggedRun, logging_run
from roundsman.runtime.logs import configure_logs, get_logger
from roundsman.runtime.scrubbing import Scrubber
own = get_logger("roundsman_worker.round")
{before}
configure_logs(Scrubber(["fleet-key"]))
own.info("ready", slots=4)
with logging_run(LoggedRun("run_7", lambda: Scrubber(["fleet-key", "hunter2"]))):
    {inside}
"""
APP = """
import logging
from roundsman import Agent, Call, Say, Scripted, tool

logging.basicConfig(filename={path!r}, level="INFO", format="%(run_id)s %(message)s")

@tool(effect="read")
def look() -> None:
    "Look."
    logging.info("looking")

clerk = Agent("clerk", model=Scripted([Call("look"), Say("Done.")]), tools=[look])
"""


def logged(before, inside):
    """The lines of standard output, and those of standard error."""
    program = START.format(before=before, inside=inside)
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines(), done.stderr.splitlines()


def parsed(lines):
    return [{k: v for k, v in json.loads(line).items() if k != "timestamp"} for line in lines]


def test_with_no_set_up_all_is_json_on_standard_error():
    inside = "logging.info('got %s', 'hunter2'); logging.getLogger('kombu').info('chatter')"
    out, err = logged("", f"{inside}; structlog.get_logger().info('printed', key='hunter2')")
    assert parsed(err) == [
        {"event": "ready", "slots": 4, "level": "info"},
        {"event": f"got {MASK}", "run_id": "run_7", "level": "info"},
    ]
    assert out[0].endswith(f"key={MASK} run_id=run_7")


def test_a_logger_with_a_handler_keeps_its_level_and_is_written_once():
    handlers = {"out": {"class": "logging.StreamHandler", "stream": "ext://sys.stdout"}}
    config = {"version": 1, "handlers": handlers, "loggers": {"shop": {"handlers": ["out"]}}}
    inside = "shop = logging.getLogger('shop.cart'); shop.info('low'); shop.error('hunter2!')"
    out, err = logged(f"logging.config.dictConfig({config})", inside)
    assert out == [f"{MASK}!"]
    assert [line["event"] for line in parsed(err)] == ["ready"]


def test_the_application_has_the_last_word_on_levels():
    before = """
logging.basicConfig(level="DEBUG", format="%(name)s %(message)s")
logging.getLogger("roundsman_worker").setLevel("ERROR")
logging.getLogger("urllib3").setLevel("DEBUG")
"""
    inside = (
        "[logging.getLogger(name).debug('a line') for name in ('botocore', 'urllib3', 'kombu')]"
    )
    assert logged(before, inside) == ([], ["urllib3 a line", "kombu a line"])


def test_structlog_through_logging_keeps_its_processors():
    before = """
from structlog.stdlib import ExtraAdder, LoggerFactory, ProcessorFormatter as Formatter
from structlog.processors import JSONRenderer, format_exc_info
merge = structlog.contextvars.merge_contextvars
structlog.configure([merge, Formatter.wrap_for_formatter], logger_factory=LoggerFactory())
last = [Formatter.remove_processors_meta, format_exc_info, JSONRenderer()]
logging.basicConfig(level="INFO")
logging.root.handlers[0].setFormatter(Formatter(foreign_pre_chain=[ExtraAdder()], processors=last))
"""
    inside = """try: raise KeyError("hunter2")
    except KeyError: structlog.get_logger().exception("failed", form={"key": "fleet-key"})"""
    ready, failed = parsed(logged(before, inside)[1])
    assert ready == {"event": "ready", "slots": 4, "run_id": None}
    assert failed.pop("exception").endswith(f"KeyError: '{MASK}'")
    assert failed == {"event": "failed", "form": {"key": MASK}, "run_id": "run_7"}


def test_the_embedded_fleet_keeps_the_applications_handler(server, tmp_path):
    (app := tmp_path / "app.py").write_text(APP.format(path=str(tmp_path / "app.log")))
    with Fleet(server, tmp_path) as fleet:
        code, packet = fleet.command("run", str(app), "clerk", "Look.", "--json")
    assert code == 0
    assert f"{json.loads(packet)['run_id']} looking\n" in (tmp_path / "app.log").read_text()
