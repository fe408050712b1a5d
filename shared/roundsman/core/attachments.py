"""Images and PDFs that come with a prompt, and what they weigh in tokens."""

import math
from typing import Literal

from roundsman.core.values import Data

MediaType = Literal["image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"]

PATCH_PIXELS = 28
MOST_TOKENS_PER_PATCH = 2.5
LEAST_IMAGE_BOUND = 1600
PIXELS_PER_TOKEN = 750
LARGEST_IMAGE_TOKENS = 4800
"""Providers scale down an image that would take more."""
MOST_TOKENS_PER_PAGE = 10_000
USUAL_TOKENS_PER_PAGE = 2000


class Attached(Data):
    """What the log knows of a file. Its bytes are stored once, beside the log."""

    digest: str
    name: str
    media_type: MediaType
    size_bytes: int
    pages: int = 0
    width: int = 0
    height: int = 0

    @property
    def token_bound(self) -> int:
        if self.pages:
            return self.pages * MOST_TOKENS_PER_PAGE
        patches = math.ceil(self.width / PATCH_PIXELS) * math.ceil(self.height / PATCH_PIXELS)
        return max(LEAST_IMAGE_BOUND, math.ceil(patches * MOST_TOKENS_PER_PATCH))

    @property
    def token_estimate(self) -> int:
        if self.pages:
            return self.pages * USUAL_TOKENS_PER_PAGE
        return min(LARGEST_IMAGE_TOKENS, math.ceil(self.width * self.height / PIXELS_PER_TOKEN))
