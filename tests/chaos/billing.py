"""The hosted models' side: a provider that bills, fails now and then, and watches for secrets."""

import json
from collections import Counter

from tests.chaos.jobs import INPUT_TOKENS, KEYLESS, OUTPUT_TOKENS, TURN_USD, next_call
from tests.chaos.leaks import MODEL_KEY, SECRETS, secrets_in
from tests.support.provider import Answer, Call, Failure, Provider, Tokens

TROUBLES = {None: 93, "broken stream": 4, "overloaded": 2, "rate limit": 1}


class BillingProvider(Provider):
    """It bills each request that it begins to answer, whether or not the answer is ever read."""

    def __init__(self, outside, random):
        super().__init__(self._answer)
        self._outside, self._random = outside, random
        self.leaks, self.counts = set(), Counter()

    def _answer(self, seen):
        job = json.loads(seen.texts("user")[0])
        self._look_for_secrets(seen, job["key"])
        (trouble,) = self._random.choices(list(TROUBLES), list(TROUBLES.values()))
        self.counts[trouble or f"answered, {seen.protocol}"] += 1
        if trouble == "overloaded":
            return Failure("unavailable", f"No capacity for the key {SECRETS[MODEL_KEY]}.")
        if trouble == "rate limit":
            return Failure("rate_limit", headers={"retry-after": "1"})

        self._outside.record("billed", job["key"], usd=TURN_USD)
        call = next_call(job, seen.texts("result"), seen.tools)
        return Answer(
            "" if call else "finished",
            calls=[Call(*call)] if call else [],
            usage=Tokens(INPUT_TOKENS, OUTPUT_TOKENS),
            delay_s=0.2,
            breaks="drop" if trouble else None,
        )

    def _look_for_secrets(self, seen, job):
        headers = dict(seen.headers)
        for name in () if seen.protocol == KEYLESS else ("authorization", "x-api-key"):
            headers[name] = headers.get(name, "").replace(SECRETS[MODEL_KEY], "")
        for name in secrets_in(json.dumps([seen.body, seen.query, headers]).encode()):
            self.leaks.add(f"{job}: {name} was sent to the {seen.protocol} model")
