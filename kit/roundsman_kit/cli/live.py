"""Shows a run as it happens."""

from dataclasses import dataclass

from roundsman import AsyncClient, Event, Packet
from roundsman.runtime.settings import Settings
from roundsman.store.store import Store
from roundsman_kit.cli.packets import print_child_handoff
from roundsman_kit.cli.terminal import Screen, Span
from roundsman_kit.cli.wording import brief, call, coloured, usd, whole

MAX_CALL_CHARS = 200
MAX_RESULT_CHARS = 60
MAX_ERROR_CHARS = 300
MAX_CHILD_TEXT_CHARS = 200


@dataclass
class _Child:
    name: str
    depth: int
    text: str = ""
    spent_usd: float = 0


class LiveView:
    def __init__(self, settings: Settings, run_id: str, screen: Screen) -> None:
        self._settings, self._run_id, self._screen = settings, run_id, screen
        self._cursor: str | None = None
        self._spent_usd = 0.0
        self._in_mid_line: str | None = None
        """The kind of text with which the last line is still open."""
        self._answer_shown = False
        self._children: dict[str, _Child] = {}

    async def follow(self) -> Packet:
        """Go on from where it left off, to the run's ending."""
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
            self._note(whole(packet.output))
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
                self._note(("  (that attempt failed, so its text does not count)", "dim"))
            case "tool_use_start" | "tool_result" | "error":
                self._note(*_step(event))
            case "transition":
                if data["spend_usd"] != self._spent_usd:
                    self._spent_usd = data["spend_usd"]
                    self._note((f"  spent {usd(self._spent_usd)} so far", "dim"))
                if data["to"] == "waiting":
                    self._note((f"  waiting {data['why']}", "dim"))

    async def _show_child(self, client: AsyncClient, event: Event) -> None:
        """Several may write at once, so each has a label, and its text comes as one line."""
        child, data = await self._child(client, event.run_id), event.data
        match event.type:
            case "text_delta":
                child.text = (child.text + data["text"])[: 2 * MAX_CHILD_TEXT_CHARS]
            case "reset":
                child.text = ""
            case "transition":
                child.spent_usd = data["spend_usd"]
            case "tool_use_start" | "tool_result" | "error":
                self._child_note(child, *_step(event))
            case "done":
                self._child_note(child, coloured(data["reason"]), f" after {usd(child.spent_usd)}")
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


def _step(event: Event) -> list[Span]:
    data = event.data
    if event.type == "tool_use_start":
        return [(f"> {brief(call(data['tool'], data['arguments']), MAX_CALL_CHARS)}", "cyan")]
    if event.type == "tool_result":
        said = brief(data["error"] or data["result"], MAX_RESULT_CHARS)
        return ["  ", coloured(data["status"]), (f" {said}".rstrip(), "dim")]
    return [(f"  {data['source']} error: {brief(data['message'], MAX_ERROR_CHARS)}", "red")]
