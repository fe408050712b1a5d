"""What is unusual about a server or a model. It is learnt from the requests that they refuse."""

from typing import Literal

Quirk = Literal[
    # Fields that it refuses
    "prompt_cache_key",
    "cache_control",
    "stream_options",
    "store",
    "previous_response_id",
    # Controls that it refuses
    "tool_choice",
    "parallel_calls",
    "output_schema",
    "temperature",
    "top_p",
    "stop",
    # What it needs
    "max_completion_tokens",
    "output_limit",
    "nine_character_ids",
    "no_user_after_tool",
    "no_system_role",
    "no_null_content",
    "short_descriptions",
    "no_earlier_thinking",
    "no_thinking",
    "no_result_files",
    "no_calls_without_tools",
    # What it sends
    "unopened_thinking",
]

KnownQuirks = dict[str, dict[Quirk, int]]
"""An endpoint's quirks, by path and model. The value is 1, or the number that a quirk has."""


class Quirks:
    """The quirks that one model call allows for."""

    def __init__(self, known: KnownQuirks, name: str) -> None:
        self._known = known.setdefault(name, {})
        self._assumed = dict(self._known)
        self._lasting: dict[Quirk, int] = {}

    def __contains__(self, quirk: Quirk) -> bool:
        return quirk in self._assumed

    @property
    def names(self) -> frozenset[Quirk]:
        return frozenset(self._assumed)

    def number(self, quirk: Quirk) -> int | None:
        return self._assumed.get(quirk)

    def assume(self, quirk: Quirk, number: int = 1, *, lasts: bool = True) -> bool:
        """Return whether that is new, so that the request is worth sending again."""
        if is_new := number < self._assumed.get(quirk, number + 1):
            self._assumed[quirk] = number
            if lasts:
                self._lasting[quirk] = number
        return is_new

    def forget(self, quirk: Quirk) -> None:
        self._known.pop(quirk, None)

    def confirm(self) -> None:
        """Keep what was assumed for later calls, now that a request has been answered."""
        self._known |= self._lasting
