"""Shows a run as it happens."""

from roundsman import AsyncClient, Event, Packet
from roundsman.settings import Settings
from roundsman.store.store import Store
from roundsman_kit.cli.terminal import Screen, Span
from roundsman_kit.cli.wording import brief, call, coloured, usd, whole

MAX_CALL_CHARS = 200
MAX_RESULT_CHARS = 60
MAX_ERROR_CHARS = 300


class LiveView:
    def __init__(self, settings: Settings, run_id: str, screen: Screen) -> None:
        self._settings, self._run_id, self._screen = settings, run_id, screen
        self._cursor: str | None = None
        self._spent_usd = 0.0
        self._in_mid_line: str | None = None
        """The kind of text with which the last line is still open."""
        self._answer_shown = False

    async def follow(self) -> Packet:
        """Go on from where it left off, to the run's ending."""
        async with AsyncClient(store=Store.open(self._settings)) as client:
            run = client.run(self._run_id)
            async for event in run.events(after=self._cursor):
                self._cursor = event.cursor
                self._show(event)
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
            case "tool_use_start":
                called = brief(call(data["tool"], data["arguments"]), MAX_CALL_CHARS)
                self._note((f"> {called}", "cyan"))
            case "tool_result":
                said = brief(data["error"] or data["result"], MAX_RESULT_CHARS)
                self._note("  ", coloured(data["status"]), (f" {said}".rstrip(), "dim"))
            case "error":
                message = brief(data["message"], MAX_ERROR_CHARS)
                self._note((f"  {data['source']} error: {message}", "red"))
            case "transition":
                if data["spend_usd"] != self._spent_usd:
                    self._spent_usd = data["spend_usd"]
                    self._note((f"  spent {usd(self._spent_usd)} so far", "dim"))
                if data["to"] == "waiting":
                    self._note((f"  waiting {data['why']}", "dim"))

    def _stream(self, kind: str, text: str) -> None:
        if self._in_mid_line != kind:
            self.end_line()
        self._screen.line((text, "dim italic" if kind == "thinking" else ""), end="")
        self._in_mid_line = None if text.endswith("\n") else kind
        self._answer_shown |= kind == "text_delta"

    def _note(self, *spans: Span) -> None:
        self.end_line()
        self._screen.line(*spans)
