"""Sends each waiting call its signal, and sends it again if it cannot tell that it arrived."""

from contextlib import suppress

from roundsman import Rejected, StoreUnavailable
from tests.chaos.jobs import RECEIPT

LOOK_EVERY_S = 1


def send_signals(client, given_up):
    """A signal that was accepted is never sent again, so a run that loses one never ends."""
    accepted = set()
    while not given_up.wait(LOOK_EVERY_S):
        with suppress(StoreUnavailable):
            waits = [wait for run in client.runs(state="live", limit=10**9) for wait in run.waits]
            for wait in (wait for wait in waits if wait.name not in accepted):
                with suppress(Rejected):  # the run has been stopped
                    run, payload = client.run(wait.run_id), f"{RECEIPT} by signal"
                    run.signal(wait.name, payload, idempotency_key=wait.name)
                    accepted.add(wait.name)
