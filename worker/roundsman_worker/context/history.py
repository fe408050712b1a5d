"""The conversation so far, as the next request carries it."""

from roundsman.core.run import Run, Step
from roundsman.core.transcript import Message, ToolResult, UserText
from roundsman.scrubbing import Scrubber


def history(run: Run, scrubber: Scrubber) -> list[Message]:
    messages: list[Message] = []
    for item in run.timeline:
        if isinstance(item, Step):
            messages.append(item.turn)
            messages += (_scrubbed(a.told, scrubber) for a in item.actions if a.told)
        else:
            messages.append(_scrubbed(item, scrubber))
    return messages


def _scrubbed(message: UserText | ToolResult, scrubber: Scrubber) -> Message:
    """What a person wrote came through a client, which may not know this worker's secrets."""
    text = scrubber.text(message.text)
    return message if text == message.text else message.model_copy(update={"text": text})
