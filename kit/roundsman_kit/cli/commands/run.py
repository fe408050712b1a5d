"""`roundsman run`: runs one job on the embedded fleet, and prints its events as they come."""

import shlex
from contextlib import suppress
from dataclasses import dataclass

import typer

from roundsman import AsyncClient, Client, Event, Packet, RunHandle, StoreUnavailable
from roundsman.core.views.display import usd
from roundsman.runtime.settings import Settings
from roundsman.store.store import Store
from roundsman_kit.cli import job_options, options
from roundsman_kit.cli.packets import print_child_handoff, print_ending
from roundsman_kit.cli.terminal import (
    Screen,
    Span,
    brief,
    call_text,
    err,
    full_text,
    out,
    print_json,
    styled,
)
from roundsman_kit.embedded.fleet import EmbeddedFleet, FleetConfig

MAX_CALL_CHARS = 200
MAX_RESULT_CHARS = 60
MAX_ERROR_CHARS = 300
MAX_CHILD_TEXT_CHARS = 200


def run(
    app: options.App,
    agent: options.AgentName,
    prompt: options.Prompt,
    tenant: options.Tenant = None,
    data: options.JobData = None,
    limit: options.Limit = None,
    attach: options.Attach = None,
    tag: job_options.Tag = None,
    model: job_options.ModelName = None,
    history: job_options.History = None,
    as_json: options.AsJson = False,
) -> None:
    """Run one job on the embedded fleet, and watch it."""
    settings, screen = options.load_settings(), err if as_json else out
    job_data, limits = options.read_json(data, "--data"), options.read_limits(limit)
    tags, earlier = job_options.read_tags(tag), job_options.read_history(history)
    prompt = options.read_prompt(prompt)
    fleet = EmbeddedFleet(FleetConfig(app, agent), settings, err.line)
    with fleet.running(), Client(settings.store_url) as client:
        job = client.submit(
            agent,
            prompt,
            tenant=tenant,
            data=job_data,
            limits=limits,
            attachments=attach,
            tags=tags,
            model=model,
            history=earlier,
        )
        packet, interrupted = _follow(fleet, job, LiveView(settings, job.id, screen))
        screen.line()
        print_ending(screen, packet)
        if set(packet.options) - {"close"}:
            screen.line("A resumed run goes on when a fleet is up:")
            screen.line((f"  roundsman up {shlex.quote(app)}", "cyan"))
        if packet.errors or packet.reason == "fatal_error":
            screen.line((f"The worker's log is {fleet.home.fleet_log}", "dim"))
        if as_json:
            print_json(packet)
    if interrupted:
        raise typer.Exit(options.INTERRUPTED)
    raise typer.Exit(0 if packet.ok else options.NOT_A_SUCCESS)


@dataclass
class _Child:
    """What has been seen so far of a sub-agent's run."""

    name: str
    depth: int
    text: str = ""
    spent_usd: float = 0


class LiveView:
    """Prints a run's events, and its sub-agents', as they come."""

    def __init__(self, settings: Settings, run_id: str, screen: Screen) -> None:
        self._settings, self._run_id, self._screen = settings, run_id, screen
        self._cursor: str | None = None
        self._spent_usd = 0.0
        self._in_mid_line: str | None = None
        """The kind of text being streamed, if its line is not finished."""
        self._answer_shown = False
        self._children: dict[str, _Child] = {}

    async def follow(self) -> Packet:
        """Print the events not yet printed, up to the run's ending. Return its packet."""
        async with AsyncClient(store=Store.open(self._settings)) as client:
            run = client.run(self._run_id)
            async for event in run.events(after=self._cursor):
                self._cursor = event.cursor
                if event.run_id == run.id:
                    self._show(event)
                else:
                    await self._show_child(client, event)
            packet = await run.wait()
        if packet.output is not None and not self._answer_shown:
            self._note(full_text(packet.output))
        self.end_line()
        return packet

    def end_line(self) -> None:
        if self._in_mid_line:
            self._screen.line()
            self._in_mid_line = None

    def _show(self, event: Event) -> None:
        data = event.data
        match event.type:
            case "text_delta" | "thinking":
                self._stream(event.type, data["text"])
            case "reset" if self._in_mid_line:
                self._note(("  (the text above does not count)", "dim"))
            case "tool_use_start" | "tool_result" | "waiting" | "error":
                self._note(*_event_spans(event))
            case "transition":
                if data["spend_usd"] != self._spent_usd:
                    self._spent_usd = data["spend_usd"]
                    self._note((f"  spent {usd(self._spent_usd)} so far", "dim"))
                if data["to"] == "waiting":
                    self._note((f"  waiting {data['why']}", "dim"))

    async def _show_child(self, client: AsyncClient, event: Event) -> None:
        """Print a sub-agent's event. Several may write at once, so text comes in labelled lines."""
        child, data = await self._child(client, event.run_id), event.data
        match event.type:
            case "text_delta":
                child.text = (child.text + data["text"])[: 2 * MAX_CHILD_TEXT_CHARS]
            case "reset":
                child.text = ""
            case "transition":
                child.spent_usd = data["spend_usd"]
            case "tool_use_start" | "tool_result" | "waiting" | "error":
                self._child_note(child, *_event_spans(event))
            case "done":
                self._child_note(child, styled(data["reason"]), f" after {usd(child.spent_usd)}")
                if not data["final"] and data["reason"] != "user_cancel":
                    packet = await client.packet(data["packet_id"])
                    if not packet.final:
                        print_child_handoff(self._screen, packet)

    async def _child(self, client: AsyncClient, run_id: str) -> _Child:
        if run_id not in self._children:
            info = await client.run(run_id).info()
            parent = self._children.get(info.parent_id or "")
            depth = parent.depth + 1 if parent else 1
            self._children[run_id] = _Child(f"{info.agent} {len(self._children) + 1}", depth)
        return self._children[run_id]

    def _child_note(self, child: _Child, *spans: Span) -> None:
        label = f"{'  ' * child.depth}[{child.name}] ", "magenta"
        if child.text.strip():
            self._note(label, brief(child.text, MAX_CHILD_TEXT_CHARS))
        child.text = ""
        self._note(label, *spans)

    def _stream(self, kind: str, text: str) -> None:
        if self._in_mid_line != kind:
            self.end_line()
        self._screen.line((text, "dim italic" if kind == "thinking" else ""), end="")
        self._in_mid_line = None if text.endswith("\n") else kind
        self._answer_shown |= kind == "text_delta"

    def _note(self, *spans: Span) -> None:
        self.end_line()
        self._screen.line(*spans)


def _event_spans(event: Event) -> list[Span]:
    data = event.data
    if event.type == "tool_use_start":
        return [(f"> {brief(call_text(data['tool'], data['arguments']), MAX_CALL_CHARS)}", "cyan")]
    if event.type == "waiting":
        return _wait_spans(event)
    if event.type == "tool_result":
        outcome = brief(data["error"] or data["result"], MAX_RESULT_CHARS)
        return ["  ", styled(data["status"]), (f" {outcome}".rstrip(), "dim")]
    return [(f"  {data['source']} error: {brief(data['message'], MAX_ERROR_CHARS)}", "red")]


def _wait_spans(event: Event) -> list[Span]:
    """What the call waits for, and the command that ends the wait from another terminal."""
    data = event.data
    if data["question"]:
        command = f"roundsman answer {event.run_id} --action {data['action_id']} VALUE"
        return [(f"  {full_text(data['question'])}\n", "bold"), (f"  {command}", "cyan")]
    if data["name"]:
        return [(f"  roundsman signal {event.run_id} {shlex.quote(data['name'])} PAYLOAD", "cyan")]
    return [(f"  sent as the task {data['task_id']}" if data["task_id"] else "  asleep", "dim")]


def _follow(fleet: EmbeddedFleet, job: RunHandle, view: LiveView) -> tuple[Packet, bool]:
    """Print the job's events. Return its packet, and whether Ctrl-C cancelled it."""
    try:
        return fleet.supervise(view.follow()), False
    except KeyboardInterrupt:
        job.cancel(by=options.login())
        view.end_line()
        err.line("Cancelling. Ctrl-C again stops at once.")
        return fleet.supervise(view.follow()), True
    except BaseException:
        # Otherwise the next fleet would continue the run unwatched, and might crash too.
        with suppress(StoreUnavailable):
            job.cancel(by=options.login())
        view.end_line()
        raise
