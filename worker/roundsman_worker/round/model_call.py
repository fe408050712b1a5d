"""The one path of every model call: hold the worst case, ask, and settle."""

import asyncio
import json
from dataclasses import replace
from functools import partial
from typing import Literal

from roundsman.core import log
from roundsman.core.delays import Delay
from roundsman.core.model import SCRIPT, Model
from roundsman.core.money import cost_in_micros
from roundsman.core.rules import effects, endings, holds
from roundsman.core.state.bodies import Body, joined
from roundsman.core.values import digest, encodable
from roundsman.runtime.scrubbing import Scrubber
from roundsman.store.breakers import BreakerState
from roundsman_worker.context.request import Prompt
from roundsman_worker.models import pricing
from roundsman_worker.models.config import credential_id
from roundsman_worker.models.endpoints import encoded
from roundsman_worker.models.files import most_tokens
from roundsman_worker.models.interface import ModelError, Reply, Request
from roundsman_worker.models.scripted import ScriptedProvider
from roundsman_worker.models.slips import corrected
from roundsman_worker.round.context import Halt, Round, halt_on, retry_store
from roundsman_worker.round.live_text import LiveText
from roundsman_worker.round.reserve import put_off_if_in_batch, reserve_shared
from roundsman_worker.round.spans import chat_span, note_reply
from roundsman_worker.secret_arguments import sanitize
from roundsman_worker.tools.calling import first_of

FAILURES_TO_RULE_OUT = 10
"""So many in a row, with the breaker closed, mean that the model never answers this request."""
LEAST_TOKEN_LIMIT = 512
WAITS_BEFORE_SHRINKING = 2


class ModelCall:
    def __init__(self, round: Round, model: Model) -> None:
        self.model = model
        self.interrupt = round.lease.interrupt
        """The call is cut short once this is done."""
        self._round, self._breakers = round, round.store.breakers
        self._credential = "" if model is SCRIPT else credential_id(model, round.sealer.pepper)
        self._in_batch = round.lease.header.batch_id is not None
        # It names the call in a rate limit, so that a script that is sent twice counts once.
        self._id = f"{round.run.id}/{round.run.version}"

    async def make(self, prompt: Prompt) -> tuple[Reply, log.Bill, log.Stop | None]:
        """The reply and its bill, for the caller to log; and a stop, if money cut the reply off."""
        request, cap_of = await self.hold(prompt)
        await self._round.commit()
        reply = await self.send(prompt, request)
        bill = _bill(self.model, request, reply)
        if not (reply.turn.finish == "cut" and request.max_output_tokens < prompt.output_cap):
            return reply, bill, None
        await put_off_if_in_batch(self._round, request, bill, cap_of)
        detail = "The reply was cut off, because the money left could buy no more of it."
        needs = _least_next_hold(self.model, prompt, bill)
        return reply, bill, holds.money_stop(detail, cap_of, needs)

    async def check_breaker(self) -> BreakerState:
        lease = self._round.lease.header
        return await retry_store(lambda: self._breakers.check(self.model, lease, self._credential))

    async def hold(self, prompt: Prompt) -> tuple[log.ModelRequested, str | None]:
        """Hold the call's worst-case cost. Also return whose shared cap shrank it, if any did."""
        round, run = self._round, self._round.run
        # A framework's prompt counts all its files itself.
        files = () if prompt.summary or prompt.scope else run.job.attachments
        in_files, origin = most_tokens(self.model, files), self.model.origin
        bound = run.budget.input_bound(origin, prompt.size, in_files, follows_on=prompt.follows_on)
        bound = 0 if self.model is SCRIPT else bound  # a script reads no tokens
        quote = holds.Quote(bound, *pricing.highest_rates(self.model, bound), prompt.output_cap)
        halt_on(holds.cannot_afford_request(run, quote))
        most = quote.micros(quote.cap_within(run.budget.free_micros))
        grant = await reserve_shared(round, "The next model call", quote.least_micros, most)
        halt_on(endings.out_of_time(run, round.now_ms))

        output_cap = quote.cap_within(grant.micros)
        await self._pass_rate_limit(prompt, output_cap)
        request = log.ModelRequested(
            origin=self.model.origin,
            size=prompt.size,
            input_bound=bound,
            max_output_tokens=output_cap,
            hold_micros=quote.micros(output_cap),
            summary=prompt.summary is not None,
            scope=prompt.scope,
            action_id=prompt.action_id,
        )
        if prompt.action_id is None:
            round.change_state("deciding", "summarising" if prompt.summary else "asking the model")
        round.add(request)
        return request, grant.cap_of

    async def send(self, prompt: Prompt, request: log.ModelRequested) -> Reply:
        """Make the call. If it fails, settle its hold and halt."""
        round = self._round
        if self.interrupt.done():
            round.add(log.ModelFailed(trouble="interrupted", message="never sent"))
            raise Halt
        with chat_span(self.model, request.max_output_tokens) as span:
            reply = await self._stream(prompt, request.max_output_tokens)
            note_reply(span, reply)
        if isinstance(reply, ModelError):
            until_ms = round.now_ms + await self._record_failure(request, reply)
            raise Halt(until_ms=until_ms, delay=Delay(kind="retry", about=self.model.spec))
        if reply is None:
            round.add(holds.lost_request(request, "the call was cut short"))
            raise Halt(stop=None if self.interrupt.done() else endings.timed_out(round.run))
        round.journal.note_answer(self.model.origin, self._credential)
        if reply.usage and self.model.tokens_per_minute:
            await self._count(reply.usage.input_tokens + reply.usage.output_tokens, is_final=True)
        return reply

    async def _stream(self, prompt: Prompt, output_cap: int) -> Reply | ModelError | None:
        """None if a cancel, a lost lease or the run's deadline cut the call short."""
        round, live, reply = self._round, LiveText(self._round), None
        provider = ScriptedProvider(round) if self.model is SCRIPT else round.worker.providers
        content = prompt.instructions, prompt.window.messages, prompt.tools
        cache_key = None if prompt.summary else digest(round.run.id)  # no request repeats a summary
        written = round.cached.written[prompt.scope]
        request = Request(
            self.model, *content, output_cap, cache_key, self._log_body, prompt.controls, written
        )
        on_delta = live.add if prompt.is_public else lambda kind, text: None
        task = asyncio.create_task(provider.ask(request, on_delta))
        try:
            await first_of(task, self.interrupt, round.seconds_left)
            if task.done() and prompt.action_id:
                reply = task.result()  # it goes to a tool, and not into the log
            elif task.done():
                turn = sanitize(round, corrected(task.result().turn, round.tools))
                reply = replace(task.result(), turn=turn)
        except ModelError as error:
            return error
        finally:
            task.cancel()
            live.close(is_whole=reply is not None)
        return reply

    def _log_body(self, body: Body) -> None:
        round, bodies = self._round, self._round.cached.bodies
        known = round.run.conversation.trail, round.cached.files
        entry = bodies.describe(body, *known)
        if _has_secret(body, entry, round.scrubber):
            body = encoded(round.scrubber.json(json.loads(joined(body))))
            entry = bodies.describe(body, *known)
        round.add(entry)
        bodies.note_logged(body)

    async def _record_failure(self, request: log.ModelRequested, error: ModelError) -> int:
        """Return how many milliseconds to wait before the next try."""
        round, run = self._round, self._round.run
        token_limit = self._new_token_limit(request, error)
        kind = "overflow" if token_limit else error.kind
        usage, cost = (request.worst_case, request.hold_micros) if error.billed else (None, 0)
        if error.usage:
            usage, cost = error.usage, pricing.cost_micros(self.model, error.usage)
        message = round.scrubber.text(encodable(str(error)))
        round.add(
            log.ModelFailed(
                trouble=kind,
                message=message,
                usage=usage,
                cost_micros=cost,
                token_limit=token_limit,
            )
        )

        if kind == "overflow" and request.scope:
            detail = f"The framework's request does not fit the model's window: {message}"
            raise Halt(stop=log.Stop(reason="context_overflow", detail=detail))
        if kind == "overflow" or (kind == "refused" and request.summary):
            return 0  # the next request is built smaller
        if kind in ("rate_limit", "unavailable"):
            is_open, failures = await self._report(kind, error), run.streaks.failed_requests
            if kind == "rate_limit" or is_open or failures == 1:
                return 0  # any wait is the breaker's to impose, on the whole fleet
            if failures < FAILURES_TO_RULE_OUT:
                return effects.backoff_ms(failures - 1, run.id)
        round.add(log.ModelRuledOut(origin=self.model.origin))
        return 0

    def _new_token_limit(self, request: log.ModelRequested, error: ModelError) -> int | None:
        """The limit that an error names, if the run's requests must keep under it from now on."""
        run, limit = self._round.run, error.token_limit or 0
        estimate = run.conversation.estimates[self.model.origin]
        current = estimate.token_limit or self.model.context_window or 0
        if not LEAST_TOKEN_LIMIT <= limit < current:
            return None
        # Some providers word a request that is over a minute's limit like any other rate limit.
        never_fits = request.size.chars / estimate.chars_per_token > limit
        is_hopeless = never_fits and run.streaks.rate_limits >= WAITS_BEFORE_SHRINKING
        return limit if error.kind == "overflow" or is_hopeless else None

    async def _report(self, kind: Literal["rate_limit", "unavailable"], error: ModelError) -> bool:
        report = partial(self._breakers.report, self.model, self._round.lease.header, kind)
        return await retry_store(lambda: report(error.retry_after_s, self._credential))

    async def _pass_rate_limit(self, prompt: Prompt, output_cap: int) -> None:
        if self.model.requests_per_minute or self.model.tokens_per_minute:
            estimate = self._round.run.conversation.estimates[self.model.origin]
            tokens = int(prompt.size.chars / estimate.chars_per_token) + output_cap
            if until_ms := await self._count(tokens):
                delay = Delay(kind="rate_limit", about=self.model.spec)
                raise Halt(until_ms=until_ms, delay=delay, stops_clock=self._in_batch)

    async def _count(self, tokens: int, *, is_final: bool = False) -> int:
        count = partial(self._breakers.rate_limit, self.model, self._credential, self._id, tokens)
        return await retry_store(lambda: count(is_final=is_final, in_batch=self._in_batch))


def _has_secret(body: Body, entry: log.RequestSent, scrubber: Scrubber) -> bool:
    """Tools and options are sent unmasked. Of the messages, only new text needs a look."""
    texts: list[str] = []
    for name, edit in entry.changes.items():
        is_messages = name in ("messages", "input")
        texts += (p for p in edit if isinstance(p, str)) if is_messages else [body[name].decode()]
    return scrubber.text(text := " ".join(texts)) != text


def _least_next_hold(model: Model, prompt: Prompt, bill: log.Bill) -> int | None:
    """The next request holds this one and its reply, and must buy a useful reply of its own."""
    tokens = bill.usage.input_tokens + bill.usage.output_tokens
    quote = holds.Quote(tokens, *pricing.highest_rates(model, tokens), prompt.output_cap)
    return quote.least_micros if bill.counted else None


def _bill(model: Model, request: log.ModelRequested, reply: Reply) -> log.Bill:
    if (usage := reply.usage) is None:
        return log.Bill(usage=request.worst_case, counted=False, cost_micros=request.hold_micros)
    cost = pricing.cost_micros(model, usage, reply.service_tier)
    if reply.cost_usd and model.price is None:
        cost = max(cost, cost_in_micros(reply.cost_usd))
    return log.Bill(usage=usage, counted=usage.input_tokens > 0, cost_micros=cost)
