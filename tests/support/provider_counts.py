"""What a request weighs: in tokens, and in how much of it a prefix cache could serve."""

import json
import re
from itertools import pairwise, takewhile

TOKEN = re.compile(r"[A-Za-z]{1,6}|[0-9]{1,2}|\S")
"""As with a real tokeniser, prose is cheap, and digits, marks and other scripts are dear."""
TOKENS_PER_PIECE = 3


def count_tokens(seen):
    pieces = _pieces(seen)
    in_files = sum(said.tokens for said in seen.history)
    return len(TOKEN.findall(" ".join(pieces))) + len(pieces) * TOKENS_PER_PIECE + in_files


def prefix_share(requests):
    """The share of all input, in characters, that repeats the start of the request before."""
    repeated = sum(len(piece) for pair in pairwise(requests) for piece in _common_start(*pair))
    return repeated / sum(len(piece) for seen in requests for piece in _pieces(seen))


def extends(earlier, later):
    return _common_start(earlier, later) == _pieces(earlier)


def _common_start(earlier, later):
    pairs = zip(_pieces(earlier), _pieces(later), strict=False)
    return [piece for piece, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


def _pieces(seen):
    """In the order in which a provider reads them."""
    said = (f"{s.id} {s.name} {s.text} {s.arguments or ''}" for s in seen.history)
    return [json.dumps(seen.body.get("tools", [])), seen.instructions, *said]
