"""What a run must come to, worked out from its records and from where a crash fell among them.

This knows the rules of recovery, and none of the product's code.
"""

from collections import Counter
from dataclasses import dataclass, replace

CAP_MICROS = 1_000_000


@dataclass(frozen=True)
class Record:
    """One record of a run's log, or of its child's."""

    kind: str
    """submit, ask, intent, result, end, or the kind of one of the constants below."""
    name: str = ""
    """The tool of an intent, or the reason of an end."""
    micros: int = 0
    call: int = 0
    """Attempts of one call share it."""
    made: bool = True
    """False if the worker died between storing this and making the call."""


SUBMIT, RESULT, WAIT, NEXT = Record("submit"), Record("result"), Record("wait"), Record("next")
TAKEOVER, DECISION = Record("takeover"), Record("decision")
HOP, DELEGATE, VERDICT = Record("hop"), Record("delegate"), Record("verdict")
SCRIPT_ASK = Record("ask", "script")


def end(reason):
    return Record("end", reason)


@dataclass(frozen=True)
class Crash:
    role: str
    records: int
    """How many were stored by then."""
    held_micros: int
    leased: bool
    straight_after_a_record: bool


@dataclass(frozen=True)
class Outcome:
    reason: str
    version: int
    packets: int
    spend_micros: int
    model_calls: int
    tool_calls: Counter
    keys: int

    @classmethod
    def of(cls, records):
        endings = [record.name for record in records if record.kind == "end"]
        attempts = [record for record in records if record.kind == "intent" and record.made]
        return cls(
            reason=endings[-1],
            version=len(records),
            packets=len(endings),
            spend_micros=sum(record.micros for record in records),
            model_calls=sum(record.kind == "ask" and record.made for record in records),
            tool_calls=Counter(record.name for record in attempts),
            keys=len({record.call for record in attempts}),
        )


def forecast(case, crash):
    return Outcome.of(_within_budget(_recovered(case, crash)))


def _recovered(case, crash):
    stored, rest = case.records[: crash.records], case.records[crash.records :]
    if crash.role != "worker" or not rest:
        return case.records

    last = stored[-1] if stored else SUBMIT
    made = not crash.straight_after_a_record
    if last.kind in ("ask", "intent"):  # its hold counts in full, made or not
        stored[-1] = replace(last, made=made, micros=crash.held_micros)
    if case.has_no_time_to_recover and last != SUBMIT:
        return [*stored, end("timed_out")]
    if not crash.leased:
        return [*stored, *rest]

    if last.kind == "ask":
        return [*stored, TAKEOVER, last, *rest]
    if last.kind == "intent":
        return [*stored, TAKEOVER, *_after_a_lost_attempt(case, last, made, rest)]
    if rest[0] == WAIT:  # the back-off or the child ended while the lease ran out
        return [*stored, TAKEOVER, *rest[1:]]
    return [*stored, TAKEOVER, *rest]


def _after_a_lost_attempt(case, intent, made, rest):
    if case.recovery == "reconcile" and made:
        return rest  # the finding is stored with the round's last record
    if case.recovery == "retry" or (case.recovery == "reconcile" and case.one_machine):
        return [intent, *rest]
    return [end("effect_unknown")]


def _within_budget(records):
    spent = 0
    for position, record in enumerate(records):
        spent += record.micros
        if spent > CAP_MICROS:
            return [*records[:position], end("budget_exhausted")]
    return records
