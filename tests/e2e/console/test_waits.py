"""Runs that wait, as the console shows and ends them."""

from tests.e2e.console.console import REFUND
from tests.support.processes import PATIENCE_S, until


def test_a_waiting_run_can_be_filtered_for_and_says_what_it_waits_for(console):
    run, visitor = console.submit(("parcel", {})), console.visitor()
    until(lambda: run.info().state == "waiting")
    assert ">waiting</option>" in visitor.get("/runs").text
    assert run.id in visitor.get("/runs", params={"state": "waiting"}).text
    page = " ".join(visitor.get(f"/runs/{run.id}").text.split())
    assert "The run waits for the signal <code>parcel</code>" in page


def test_a_second_signal_is_refused_though_no_worker_has_taken_the_first(console):
    run, visitor = console.submit(("parcel", {}), REFUND), console.visitor()
    packet, about = run.wait(PATIENCE_S), f"{run.id}/1-1"
    first, second = (
        visitor.send_form(f"/runs/{run.id}/waits/{about}", **{f"answer:{about}": text})
        for text in ("a box", "a barrel")
    )
    assert first.status_code == 303
    assert "already over" in second.text and "a barrel" in second.text
    console.client.resolve(packet.id, "approve", by="on-call")
    assert run.wait(PATIENCE_S, final=True).actions[0].result == "a box"
