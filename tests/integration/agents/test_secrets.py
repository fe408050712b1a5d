import pytest
from pydantic import SecretStr

from roundsman import Agent, Rejected, Say, Scripted, ToolError, tool
from roundsman.client.checks import check_edit
from roundsman.runtime.settings import Settings
from roundsman_worker.agents import LoadedAgent
from roundsman_worker.sealing import Sealer
from tests.integration.agents.helpers import spy
from tests.support.provider import Answer, Call

SECRET = "shop-7c1e5b9d3a"


@pytest.fixture(autouse=True)
def a_secret_and_a_model_that_calls_once(monkeypatch, provider):
    monkeypatch.setenv("SHOP_API_KEY", SECRET)
    provider.play([Answer(calls=[Call("work")]), Answer("Done.")])


@pytest.mark.parametrize("outcome", [{"key": SECRET}, ToolError(f"Bad key {SECRET}")], ids=type)
def test_a_secret_from_a_tool_reaches_no_model_event_or_packet(fleet_of, provider, outcome):
    fleet = fleet_of(provider.model(), spy("read", outcome))
    packet = fleet.run("Go")
    run = fleet.client.run(packet.run_id)
    assert "[redacted]" in provider.requests[-1].texts("result")[0]
    assert SECRET not in str([packet, list(run.events()), run.trace(), provider.requests])


@pytest.mark.parametrize(
    "approval, resolution, details",
    [
        (True, "reject", {"message": f"The key {SECRET} is revoked."}),
        (False, "settle", {"happened": True, "result": {"key": SECRET}}),
    ],
)
def test_a_secret_that_a_person_pastes_reaches_no_model(
    fleet_of, provider, approval, resolution, details
):
    fleet = fleet_of(provider.model(), spy("unsafe", OSError(), approval=approval))
    assert fleet.resolve(fleet.run("Go"), resolution, **details).ok
    assert SECRET not in str(provider.requests[-1].body)


@pytest.fixture
def saved():
    return []


@pytest.fixture
def save(saved):
    def declare(effect="unsafe", **rules):
        @tool(effect=effect, **rules)
        def save(row: dict, path: str = ""):
            saved.append((row, path))

        return save

    return declare


def calling(provider, *calls):
    """A model that makes these calls, one in each turn."""
    provider.play([*(Answer(calls=[call]) for call in calls), Answer("Done.")])
    return provider.model()


def test_ordinary_settings_change_no_call_result_or_prompt(fleet_of, provider, monkeypatch):
    settings = {"S3_KEY": "exports/latest.csv", "PARTITION_KEY": "customer_id"}
    for name, value in (settings | {"SORT_KEY": "created_at"}).items():
        monkeypatch.setenv(name, value)

    @tool(effect="unsafe")
    def echo(row: dict, path: str):
        return {"row": row, "path": path}

    sent = {"row": {"customer_id": 7, "created_at": "today"}, "path": "exports/latest.csv"}
    packet = fleet_of(calling(provider, Call("echo", sent)), echo).run("Sort by created_at")
    assert (packet.actions[0].arguments, packet.actions[0].result) == (sent, sent)
    assert packet.prompt == "Sort by created_at"


@pytest.mark.parametrize(
    "row", [{"url": f"https://shop/?key={SECRET}"}, {SECRET: 1, f"{SECRET}!": [SECRET]}]
)
def test_a_call_that_holds_a_secret_runs_whole_and_is_stored_masked(
    fleet_of, provider, save, saved, row
):
    fleet = fleet_of(calling(provider, Call("save", {"row": row})), save(approval=True))
    packet = fleet.run("Go")
    shown = packet.actions[0].arguments
    packet = fleet.resolve(packet, "approve", arguments=shown | {"path": "edited"})
    assert saved == [(row, "edited")]
    assert len(shown["row"]) == len(row)
    assert SECRET not in str([packet, list(fleet.client.run(packet.run_id).events())])


@pytest.mark.parametrize("row", [{"text": "KEY=[redacted]\nDEBUG=1"}, {"[redacted]": 1}])
def test_a_mask_that_the_model_copies_into_a_write_is_refused(fleet_of, provider, save, saved, row):
    model = calling(provider, Call("work"), Call("save", {"row": row}))
    packet = fleet_of(model, spy("read", f"KEY={SECRET}"), save()).run("Turn on DEBUG")
    assert (saved, packet.actions[1].status) == ([], "failed")
    assert "stands for a secret" in provider.requests[-1].texts("result")[1]


def test_a_model_that_was_shown_no_mask_may_write_one(fleet_of, provider, save, saved):
    row = {"name": "[redacted]"}
    fleet_of(calling(provider, Call("save", {"row": row})), save()).run("Hide the name")
    assert saved == [(row, "")]


def test_a_sub_agent_is_given_no_task_with_a_secret_or_its_mask(fleet_of, provider):
    helper = Agent("helper", model=Scripted([Say("Helped.")]))
    fleet = fleet_of(calling(provider, Call("helper", {"task": f"Use {SECRET}"})), helper)
    packet = fleet.run("Go")
    assert (packet.actions[0].status, len(list(fleet.client.runs()))) == ("failed", 1)
    assert SECRET not in str(packet)


def test_a_reviewer_s_edit_that_holds_a_secret_is_refused(fleet_of, provider, save, saved):
    fleet = fleet_of(calling(provider, Call("save", {"row": {}})), save(approval=True))
    with pytest.raises(Rejected, match="holds a secret"):
        fleet.resolve(fleet.run("Go"), "approve", arguments={"row": {"key": SECRET}})
    assert saved == []


@pytest.mark.parametrize(
    "row",
    [
        {"url": "other/[redacted]", "users": [["a", "[redacted]"], ["b", "[redacted]"]]},
        {"url": "shop/[redacted]", "users": [["b", "[redacted]"]]},
    ],
    ids=["changed around", "moved in a list"],
)
def test_an_edit_that_disturbs_a_mask_never_runs(fleet_of, provider, save, saved, row):
    sent = {"url": f"shop/{SECRET}", "users": [["a", SECRET], ["b", SECRET.encode().hex()]]}
    fleet = fleet_of(calling(provider, Call("save", {"row": sent})), save(approval=True))
    packet = fleet.run("Go")
    with pytest.raises(Rejected, match="secret"):
        fleet.resolve(packet, "approve", arguments={"row": row})
    assert saved == []


@pytest.mark.parametrize("edit", [{"user": "ops", "pin": "4815"}, {"user": "ops", "code": "4815"}])
def test_with_no_schema_an_edit_may_change_only_what_was_shown(edit):
    shown = {"user": "ops", "pin": "[redacted]"}
    check_edit("gone", shown | {"user": "dev"}, None, shown)
    with pytest.raises(Rejected, match="secret or unknown"):
        check_edit("gone", edit, None, shown)


@tool(effect="unsafe", repeatable=True, approval=lambda user: user == "root")
def sign_in(user: str, phrase: SecretStr): ...


@tool(effect="read", name="sign_in")
def older_sign_in(user: str, phrase: str): ...


@pytest.mark.parametrize("older_tools", [[], [older_sign_in]], ids=["no tool", "plain argument"])
def test_an_older_version_of_the_app_keeps_a_secret_argument_masked(
    fleet_of, provider, older_tools
):
    first, second = (Call("sign_in", {"user": "ops", "phrase": f"sesame-{n}"}) for n in (1, 2))
    provider.play([Answer(calls=[first]), Answer("In."), Answer(calls=[second]), Answer("Out.")])
    fleet = fleet_of(provider.model(), sign_in)
    packet = fleet.run("Go")
    older = Agent("clerk", model=provider.model(), tools=older_tools)
    fleet._worker.agents["clerk"] = LoadedAgent(older, Settings())
    run = fleet.client.run(packet.run_id)
    fleet.send(packet, "Again")
    assert len(provider.requests) >= 3
    assert "sesame" not in str(list(run.events()))


def test_a_password_for_a_tool_that_the_worker_lacks_is_masked(fleet_of, provider):
    call = Call("log_in", {"user": "ops", "password": "open-sesame"})
    packet = fleet_of(calling(provider, call)).run("Go")
    assert packet.actions[0].arguments == {"user": "ops", "password": "[redacted]"}


def test_an_approved_call_that_does_not_open_stops_the_run(fleet_of, provider):
    fleet = fleet_of(
        calling(provider, Call("sign_in", {"user": "root", "phrase": "sesame"})), sign_in
    )
    packet = fleet.run("Go")
    right, fleet._worker.sealer = fleet._worker.sealer, Sealer()
    packet = fleet.resolve(packet, "approve")
    assert (packet.reason, packet.call_counts) == ("fatal_error", {})
    assert "ROUNDSMAN_SECRET_KEY" in packet.detail
    fleet._worker.sealer = right
    assert fleet.resolve(packet, "resume").call_counts == {"sign_in": 1}


def test_a_worker_that_cannot_learn_a_run_s_secrets_asks_no_model(fleet_of, provider):
    call = Call("sign_in", {"user": "ops", "phrase": "sesame"})
    provider.play([Answer(calls=[call]), Answer("In."), Answer("It was sesame.")])
    fleet = fleet_of(provider.model(), sign_in)
    packet = fleet.run("Go")
    fleet._worker.sealer, fleet._worker.cache = Sealer(), type(fleet._worker.cache)()
    packet = fleet.send(packet, "What was it?")
    assert (packet.reason, len(provider.requests)) == ("fatal_error", 2)


def test_masking_a_result_drops_no_field(fleet_of, provider):
    row = {SECRET: 1, SECRET.encode().hex(): 2}
    packet = fleet_of(provider.model(), spy("read", row)).run("Go")
    assert packet.actions[0].result == {"[redacted]": 1, "[redacted] (2)": 2}
