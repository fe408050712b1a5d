from datetime import UTC, datetime

from roundsman import TraceRow
from roundsman_kit.cli.terminal import Screen
from roundsman_kit.cli.traces import print_trace


def test_compactions_summaries_and_messages_are_told_apart(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    now = datetime.now(UTC)
    rows = [
        TraceRow("model", 4, now, "openai:test", status="summary"),
        TraceRow("message", 4, now, "compaction", result="Old results were cleared."),
        TraceRow("message", 4, now, "code", result="Prices are missing."),
        TraceRow("message", 4, now, "night-shift", result="Hurry."),
    ]
    print_trace(Screen(), rows)
    assert [" ".join(line.split()[1:-2]) for line in capsys.readouterr().out.splitlines()[1:]] == [
        "model wrote a summary of old rounds",
        "compaction Old results were cleared.",
        "message from Roundsman Prices are missing.",
        "message from night-shift Hurry.",
    ]
