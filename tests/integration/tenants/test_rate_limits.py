"""A model's limits are the whole fleet's."""

from roundsman.store.breakers import Breakers
from tests.integration.tenants.billing import Biller, priced


def serve_and_submit(stage, jobs, biller, **limits):
    writer = priced(holds_usd=1, **limits)
    stage.serve(writer, workers=4, provider=biller)
    return writer, [stage.submit(writer, tenant=f"t{n % 3}") for n in range(jobs)]


def test_four_workers_make_twenty_requests_a_minute_between_them(stage):
    biller = Biller(usd=0.01)
    _, runs = serve_and_submit(stage, 50, biller, requests_per_minute=20)
    stage.pass_time(30)
    assert (len(biller.times), stage.tenant("t0").running, stage.tenant("t0").held_usd) == (
        20,
        0,
        0,
    )

    assert all(stage.wait(run).ok for run in runs)
    assert (len(biller.times), biller.most_within(60)) == (50, 20)
    assert stage.now_s < 200


def test_tokens_are_limited_too(stage):
    biller = Biller(usd=1)  # 1,010 tokens a call
    _, runs = serve_and_submit(stage, 8, biller, tokens_per_minute=3500)
    assert all(stage.wait(run).ok for run in runs)
    assert biller.most_within(60) == 3


def test_tokens_that_a_call_did_not_use_are_soon_given_to_others(stage):
    biller = Biller(usd=0.01)
    _, runs = serve_and_submit(stage, 12, biller, tokens_per_minute=2500)
    assert all(stage.wait(run).ok for run in runs)
    assert (biller.most_within(1), stage.now_s < 30) == (2, True)


def test_a_call_that_is_over_the_token_limit_by_itself_goes_alone(stage):
    biller = Biller(usd=1)
    _, runs = serve_and_submit(stage, 2, biller, tokens_per_minute=100)
    assert all(stage.wait(run).ok for run in runs)
    assert biller.most_within(60) == 1


def test_waiters_that_were_cancelled_keep_nobody_waiting_for_long(stage):
    writer, runs = serve_and_submit(stage, 30, Biller(usd=0.01), requests_per_minute=1)
    stage.pass_time(5)
    for run in runs:
        stage.cancel(run.id)
    assert stage.wait(stage.submit(writer)).ok
    assert stage.now_s < 125


def test_a_call_is_counted_once_if_its_script_is_sent_twice(stage, monkeypatch):
    biller, count = Biller(usd=0.01), Breakers.rate_limit

    async def sent_twice(breakers, *call, **how):
        await count(breakers, *call, **how)
        return await count(breakers, *call, **how)

    monkeypatch.setattr(Breakers, "rate_limit", sent_twice)
    _, (run,) = serve_and_submit(stage, 1, biller, requests_per_minute=1)
    assert stage.wait(run).ok
    assert stage.now_s < 60
