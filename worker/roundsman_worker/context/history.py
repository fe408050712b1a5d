"""The conversation so far, as the next request carries it."""

from roundsman.core.run import Run, Step
from roundsman.core.transcript import Message, UserText
from roundsman.scrubbing import Scrubber


def history(run: Run, scrubber: Scrubber) -> list[Message]:
    messages: list[Message] = []
    for item in run.timeline:
        if isinstance(item, Step):
            messages.append(item.turn)
            messages.extend(action.told for action in item.actions if action.told)
        else:
            # People's words came through a client, which may not know this worker's secrets.
            messages.append(UserText(text=scrubber.text(item.text)))
    return messages
