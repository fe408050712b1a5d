"""Signals and answers, over HTTP and from the command."""

from tests.e2e.api.service import problem
from tests.support.processes import PATIENCE_S, until

TURNS = ["ask_user", {"question": "How many?"}], ["count", {}]


def wait_of(caller, id, kind):
    def find():
        return [w for w in caller.get(f"/v1/runs/{id}").json()["waits"] if w["kind"] == kind]

    return until(find)[0]


def results(service, id):
    return [action.result for action in service.client.run(id).wait(PATIENCE_S).actions]


def test_a_question_is_answered_and_a_signal_is_sent(service, acme):
    id, key = acme.submit(*TURNS, agent="shipper"), {"Idempotency-Key": "hook-1"}
    assert wait_of(acme, id, "question")["question"] == "How many?"
    answers, signals = f"/v1/runs/{id}/answers", f"/v1/runs/{id}/signals"
    with service.caller("admin", service.new_name()) as other:
        assert problem(other.post(answers, json={"value": "Mine."})) == (404, "no_such_run")
    assert acme.post(answers, json={"value": "Two."}).status_code == 202
    assert problem(acme.post(answers, json={"value": "Six."})) == (409, "not_waiting")

    assert wait_of(acme, id, "signal")["expects"] == {"type": "integer"}
    wrong, right = ({"name": "counted", "payload": each} for each in ("two", 2))
    assert problem(acme.post(signals, json=wrong)) == (422, "invalid_payload")
    assert [acme.post(signals, json=right, headers=key).status_code for _ in range(2)] == [202] * 2
    assert results(service, id) == ["Two.", 2]


def test_the_commands_show_and_end_waits(service, acme):
    id = acme.submit(*TURNS, agent="shipper")
    wait_of(acme, id, "question")
    assert "an answer to 'How many?'" in service.command("show", id)[1]
    assert service.command("signal", id, "counted", "2")[0] == 0
    assert service.command("answer", id, "42")[0] == 0
    assert results(service, id) == ["42", 2]
