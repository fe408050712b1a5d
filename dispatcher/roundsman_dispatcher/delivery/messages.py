"""Writes the message that `Notify` sends: what happened, what to do, and where."""

import json
import re
from typing import Literal, NamedTuple

from roundsman.core.log.states import Reason
from roundsman.core.values import Data, as_text, one_line
from roundsman.core.views.display import UNDECIDED, plural, replace_hidden, timestamp, tone
from roundsman.core.views.packet import Packet
from roundsman.core.views.waits import WaitNotice
from roundsman.store.formats import parse
from roundsman.store.outbox import Delivery
from roundsman_dispatcher.console.rendering import HEADLINES, headline, url

MAX_CHARS = 1000
"""PagerDuty takes no more."""
CALLS_SHOWN = 2

# Chat services read these as a mention, a link or a tag, whatever the message's format.
_MARKUP = {"@": "\uff20", "<": "\u2039", ">": "\u203a", "](": "] (", "://": "[:]//"}
_ENTITY = re.compile(r"&(?=#?\w+;)")  # Markdown reads `&#64;` as `@`

Severity = Literal["info", "warning", "failure"]
_SEVERITIES: dict[str, Severity] = {"bad": "failure", "warn": "warning"}


class Message(NamedTuple):
    title: str
    lines: list[str]
    """The first two say what happened and where to go, since some services show only a start."""
    severity: Severity = "info"

    @property
    def body(self) -> str:
        return "\n".join(self.lines)[:MAX_CHARS]


class _Erased(Data):
    """What is left of a message that stood for several runs, once the first has been erased."""

    format: int
    erased: Literal[True]
    agent: str
    reason: Reason | None = None
    """None for a question."""
    final: bool = False


class Writer:
    def __init__(self, public_url: str | None) -> None:
        self._public_url = public_url

    def message(self, delivery: Delivery) -> Message | None:
        """None if people have already dealt with it."""
        if delivery.group and not delivery.open_in_group and delivery.more <= 1:
            return None
        if "erased" in (fields := json.loads(delivery.packet_json)):
            return self._others(parse(_Erased, delivery.packet_json), delivery)
        if "reason" not in fields:
            return self._question(parse(WaitNotice, delivery.packet_json), delivery.more)
        packet = parse(Packet, delivery.packet_json)
        if delivery.more > 1:
            lines = self._rest(packet, delivery.more)
        elif delivery.open_in_group > 1 or (delivery.group and not delivery.is_open):
            lines = self._group(packet, delivery)
        else:
            lines = self._single(packet)
        return Message(f"{packet.agent}: {headline(packet)}", lines, _severity(packet.reason))

    def _others(self, first: _Erased, delivery: Delivery) -> Message:
        if (reason := first.reason) is None:
            return self._questions(first.agent, delivery.more)
        lines = self._rest(first, delivery.more) if delivery.more else self._count(reason, delivery)
        return Message(f"{first.agent}: {HEADLINES[reason]}", lines, _severity(reason))

    def _single(self, packet: Packet) -> list[str]:
        calls = [action for action in packet.actions if action.status in UNDECIDED]
        lines = [
            f"A run of {packet.agent} for {inert(packet.tenant, 60)} ended as {packet.reason}.",
            self._link(url(f"/packets/{packet.id}"), f"show {packet.id}"),
            f"Job: {inert(packet.prompt)}",
            f"Why: {inert(packet.detail)}",
            *(f"Call: {inert(f'{c.tool} {as_text(c.arguments)}')}" for c in calls[:CALLS_SHOWN]),
        ]
        if len(calls) > CALLS_SHOWN:
            lines.append(f"And {plural(len(calls) - CALLS_SHOWN, 'more call')}.")
        if packet.expires_at:
            lines.append(f"Decide by {timestamp(packet.expires_at)}.")
        return lines if packet.final else [*lines, _advice(packet)]

    def _count(self, reason: Reason, delivery: Delivery) -> list[str]:
        have = "has" if delivery.open_in_group == 1 else "have"
        runs = plural(delivery.open_in_group, "run")
        return [
            f"{runs} so far {have} ended as {reason}, for one cause.",
            self._link(url("/", group=delivery.group), f"handoffs --reason {reason}"),
        ]

    def _group(self, first: Packet, delivery: Delivery) -> list[str]:
        return [
            *self._count(first.reason, delivery),
            f"Why: {inert(first.detail)}",
            f"One was a run of {first.agent}, at {timestamp(first.ended_at)}.",
            "More that stop for this cause join that list, with no message of their own.",
            _advice(first),
        ]

    def _rest(self, first: Packet | _Erased, count: int) -> list[str]:
        agent, reason = first.agent, first.reason
        link = (
            self._link(url("/runs", agent=agent, state=reason), f"runs --state {reason}")
            if first.final
            else self._link(url("/", agent=agent, reason=reason), f"handoffs --reason {reason}")
        )
        return [
            f"At least {plural(count, 'more run')} of {agent} ended as {reason} in a minute.",
            link,
        ]

    def _question(self, notice: WaitNotice, more: int) -> Message:
        if more > 1:
            return self._questions(notice.agent, more)
        lines = [
            f"A run of {notice.agent} for {inert(notice.tenant, 60)} waits for an answer.",
            self._link(url(f"/runs/{notice.run_id}"), f"show {notice.run_id}"),
            f"Question: {inert(notice.question or '', 600)}",
            f"Answer by {timestamp(notice.until)}.",
        ]
        return Message(f"{notice.agent}: A question waits for an answer", lines)

    def _questions(self, agent: str, count: int) -> Message:
        lines = [
            f"Runs of {agent} asked {plural(count, 'more question')} in a minute.",
            self._link(url("/runs", agent=agent, state="waiting"), "runs --state waiting"),
        ]
        return Message(f"{agent}: A question waits for an answer", lines)

    def _link(self, path: str, command: str) -> str:
        return f"{self._public_url}{path}" if self._public_url else f"Run: roundsman {command}"


def _severity(reason: Reason) -> Severity:
    return _SEVERITIES.get(tone(reason), "info")


def _advice(packet: Packet) -> str:
    return f"What to do: {inert(packet.runbook, 400)}"


def inert(text: str, max_chars: int = 160) -> str:
    """A model's or a user's text as one line with no markup, to ping nobody and hide nothing."""
    text = replace_hidden(one_line(text, max_chars), lambda _: "\ufffd")
    for markup, lookalike in _MARKUP.items():
        text = text.replace(markup, lookalike)
    return _ENTITY.sub("\uff06", text)
