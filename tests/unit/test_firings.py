"""When schedules fire, across daylight saving and after an outage, and what they refuse."""

from datetime import UTC, datetime
from itertools import islice

import pytest

from roundsman import Agent, Schedule, Scripted, SetupError
from roundsman.core.schedules import MOST_COUNTED, plan
from roundsman.core.values import as_datetime

MINUTE_MS, HOUR_MS = 60_000, 3_600_000


def ms(text):
    return round(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() * 1000)


def timing(cron, **terms):
    return Schedule(cron, "Go.", **terms).timing


def firings(cron, tz, after, count):
    found = islice(timing(cron, tz=tz).firings(ms(after)), count)
    return [f"{as_datetime(at):%d %H:%M:%S}".removesuffix(":00") for at in found]


@pytest.mark.parametrize(
    ("cron", "after", "in_utc"),
    [
        # Oslo goes from 02:00 to 03:00 on 28 March, and from 03:00 to 02:00 on 31 October.
        ("0 7 * * *", "2027-03-27 00:00", ["27 06:00", "28 05:00"]),
        ("30 2 * * *", "2027-03-27 00:00", ["27 01:30", "28 01:00", "29 00:30"]),
        ("0,30 2,3 * * *", "2027-03-28 00:00", ["28 01:00", "28 01:30", "29 00:00"]),
        ("15 30 2 * * *", "2027-03-28 00:00", ["28 01:00:15", "29 00:30:15"]),
        ("30 2 * * *", "2027-10-30 12:00", ["31 00:30", "01 01:30"]),
        ("30 2 * * *", "2027-10-31 01:10", ["01 01:30"]),
        ("15 30 2 * * *", "2027-10-30 12:00", ["31 00:30:15", "01 01:30:15"]),
        ("30 * * * *", "2027-10-31 00:00", ["31 00:30", "31 01:30", "31 02:30"]),
        ("30 * * * *", "2027-03-28 00:00", ["28 00:30", "28 01:30"]),
        ("@daily", "2027-10-30 12:00", ["30 22:00", "31 23:00"]),
    ],
)
def test_a_fixed_time_fires_once_on_the_day_that_the_clocks_change(cron, after, in_utc):
    assert firings(cron, "Europe/Oslo", after, len(in_utc)) == in_utc


@pytest.mark.parametrize(
    ("tz", "change"),
    [
        ("America/New_York", "2027-03-14 07:00"),
        ("America/New_York", "2027-11-07 06:00"),
        ("America/Santiago", "2027-09-05 04:00"),  # at midnight
        ("America/Santiago", "2027-04-04 03:00"),
        ("Australia/Lord_Howe", "2027-10-02 15:30"),  # by half an hour
        ("Australia/Lord_Howe", "2027-04-03 15:00"),
    ],
)
@pytest.mark.parametrize("cron", ["0,15,45 0-3,23 * * *", "*/20 * * * *", "0 * * * *"])
def test_the_next_firing_is_the_same_from_whenever_it_is_asked(tz, change, cron):
    schedule, start = timing(cron, tz=tz), ms(change) - 3 * HOUR_MS
    series = list(islice(schedule.firings(start), 40))
    for asked in range(start, start + 6 * HOUR_MS, 5 * MINUTE_MS - 1):
        assert schedule.next_firing(asked) == next(at for at in series if at > asked)


@pytest.mark.parametrize(
    ("terms", "fires", "missed", "then"),
    [
        ({}, "12:00", 3, "13:00"),
        ({"catch_up_s": 600}, None, 4, "13:00"),
        ({"missed": "skip"}, None, 4, "13:00"),
        ({"missed": "all", "overlap": "allow"}, "09:00", 0, "10:00"),
        ({"missed": "all", "overlap": "allow", "catch_up_s": 7200}, "11:00", 2, "12:00"),
    ],
)
def test_each_rule_for_missed_firings(terms, fires, missed, then):
    found = plan(timing("0 * * * *", **terms), ms("2027-01-04 08:00"), ms("2027-01-04 12:20"))
    assert found.fire_ms == (fires and ms(f"2027-01-04 {fires}"))
    assert (found.missed, found.next_ms) == (missed, ms(f"2027-01-04 {then}"))


def test_an_outage_of_years_is_not_walked_through():
    found = plan(timing("* * * * * *"), ms("2020-01-01"), ms("2027-01-01") + 500)
    assert (found.fire_ms, found.missed) == (ms("2027-01-01"), MOST_COUNTED)


def test_a_clock_that_went_back_undoes_no_progress():
    found = plan(timing("* * * * *"), ms("2027-01-01 00:05"), ms("2027-01-01 00:03"))
    assert found == (None, 0, ms("2027-01-01 00:05"), ms("2027-01-01 00:06"))


@pytest.mark.parametrize(
    ("terms", "why"),
    [
        ({"cron": "61 * * * *"}, "Bad minute"),
        ({"cron": "every day"}, "five fields"),
        ({"cron": "0 0 30 2 *"}, "Bad day-of-month"),
        ({"cron": "* * */20 * 1L"}, "never fire"),
        ({"cron": None}, "cron must be text"),
        ({"cron": "1," * 999}, "at most 500"),
        ({"tz": "Oslo"}, "'Oslo' is not a time zone"),
        ({"tz": "Europe"}, "is not a time zone"),
        ({"tz": ""}, "is not a time zone"),
        ({"prompt": " "}, "not empty"),
        ({"name": "a:b"}, "name"),
        ({"missed": "some"}, "missed"),
        ({"missed": "all"}, 'needs overlap="allow"'),
        ({"catch_up_s": float("nan")}, "catch_up_s"),
    ],
)
def test_a_bad_schedule_is_refused_where_it_is_declared(terms, why):
    with pytest.raises(SetupError, match=why):
        Schedule(**{"cron": "0 7 * * *", "prompt": "Go."} | terms)


@pytest.mark.parametrize(
    ("schedules", "why"),
    [
        (Schedule("@daily", "Go."), "a list of Schedule"),
        (["@daily"], "a list of Schedule"),
        ([Schedule("@daily", "Go.")] * 2, "given twice"),
        ([Schedule("@daily", text, name="a") for text in "xy"], "are named a"),
        ([Schedule("@daily", "Go.")] * 101, "may have 100"),
    ],
)
def test_an_agent_refuses_schedules_that_do_not_go_together(schedules, why):
    with pytest.raises(SetupError, match=why):
        Agent("digest", model=Scripted([]), schedules=schedules)
