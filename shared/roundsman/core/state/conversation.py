"""How many characters make a token. This steers compaction; money has its own safe bound."""

from dataclasses import dataclass

FIRST_CHARS_PER_TOKEN = 3.0
OBSERVATIONS_AVERAGED = 3
SMOOTHING = 0.15
PLAUSIBLE = (0.5, 8.0)


@dataclass(slots=True)
class Estimate:
    """What a run has learnt about one model."""

    chars_per_token: float = FIRST_CHARS_PER_TOKEN
    observations: int = 0
    refused_chars: int | None = None
    """The size of the last request that the provider found too long."""

    def observe(self, chars: int, tokens: int) -> None:
        if tokens <= 0 or not PLAUSIBLE[0] <= (seen := chars / tokens) <= PLAUSIBLE[1]:
            return
        self.observations += 1
        weight = 1 / self.observations if self.observations <= OBSERVATIONS_AVERAGED else SMOOTHING
        self.chars_per_token += weight * (seen - self.chars_per_token)
