"""Each feature, as each interface offers it. `$name` is a value that `fill` returns."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

from roundsman import Client

INTERFACES = ("client", "http", "command", "console")
APP = "benchmarks.interfaces.agents"


class Feature(NamedTuple):
    name: str
    client: Callable[[Client, SimpleNamespace], object] | None = None
    http: str | None = None
    """A path under /v1 to get, or with JSON after it, to post."""
    command: str | None = None
    console: str | None = None
    """A path under /console to get, or with a form's fields after it as JSON, to post."""


def _reads_of(shape: str) -> list[Feature]:
    def of_run(read: Callable[..., object]) -> Callable[[Client, SimpleNamespace], object]:
        return lambda c, s: read(c.run(getattr(s, shape)), s)

    run, packet = f"${shape}", f"${shape}-p1"
    features = [
        Feature(
            "packet",
            of_run(lambda r, _: r.packet()),
            f"/runs/{run}/packet",
            f"show {run}",
            f"/packets/{packet}",
        ),
        Feature("trace", of_run(lambda r, _: r.trace()), None, f"trace {run}", f"/runs/{run}"),
        Feature("log", of_run(lambda r, _: r.log(limit=100)), f"/runs/{run}/log?limit=100"),
        Feature("events", of_run(lambda r, _: list(r.events())), f"/runs/{run}/events"),
        Feature("export", of_run(lambda r, s: r.export(s.file)), command=f"export {run} $file"),
        Feature("replay", command=f"replay {APP} {run}"),
        Feature("fork", of_run(lambda r, _: r.fork()), command=f"fork {run}"),
    ]
    return [each._replace(name=f"{shape} run: {each.name}") for each in features]


REPEATABLE = [
    Feature("runs", lambda c, _: c.runs(), "/runs", "runs", "/runs"),
    Feature(
        "runs, by filters that none match",
        lambda c, _: c.runs(agent="wide", state="max_rounds"),
        "/runs?agent=wide&state=max_rounds",
        "runs --agent wide --state max_rounds",
        "/runs?agent=wide&state=max_rounds",
    ),
    Feature("handoffs", lambda c, _: c.handoffs(), "/handoffs", "handoffs", "/"),
    Feature("usage of a year", lambda c, _: c.usage(), "/usage", "report"),
    Feature(
        "usage of a month",
        lambda c, _: c.usage(month="2020-01"),
        "/usage?month=2020-01",
        "report --month 2020-01",
        "/overview?month=2020-01",
    ),
    Feature(
        "usage of a tenant",
        lambda c, _: c.usage(tenant="t0"),
        "/usage?tenant=t0",
        "report --tenant t0",
    ),
    Feature("agents", lambda c, _: c.agents()),
    Feature("metrics", http="/../metrics"),
    Feature("doctor", command="doctor"),
    Feature("outbox", command="outbox"),
    Feature("tenant list", command="tenant list"),
    Feature("tenant set", command="tenant set t0 --max-running 5"),
    Feature("token list", command="token list"),
    Feature("vault list", command="vault list"),
    *(each for shape in ("long", "wide", "heavy", "tree", "deep") for each in _reads_of(shape)),
    Feature("replay sub-agents", command=f"replay {APP} --agent wide"),
    Feature("replay the newest", command=f"replay {APP} --agent long --tenant $tenant"),
    Feature(
        "submit",
        lambda c, _: c.submit("long", "Work."),
        '/runs {"agent": "long", "prompt": "Work."}',
        "submit long Work.",
    ),
    Feature(
        "submit an image",
        lambda c, s: c.submit("long", "Work.", attachments=[s.image]),
        command="submit long Work. --attach $image",
    ),
    Feature(
        "resolve all: dry run",
        lambda c, s: c.resolve_all("close", by="me", tenant=s.tenant, dry_run=True),
        '/handoffs/resolve {"resolution": "close", "tenant": "$tenant", "dry_run": true}',
        "resolve --all close --reason max_rounds --tenant $tenant --dry-run",
        '/handoffs {"verb": "close", "tenant": "$tenant"}',
    ),
]

IN_ORDER = [
    Feature(
        "resolve all",
        lambda c, s: c.resolve_all("close", by="me", tenant=s.tenant),
        '/handoffs/resolve {"resolution": "close", "tenant": "$tenant"}',
        "resolve --all close --reason max_rounds --tenant $tenant",
    ),
    Feature(
        "long run: claim",
        lambda c, s: c.claim(s.packet, by="me"),
        "/handoffs/$packet/claim {}",
        console='/packets/$packet {"verb": "claim"}',
    ),
    Feature(
        "long run: resolve",
        lambda c, s: c.resolve(s.packet, "close", by="me"),
        '/handoffs/$packet/resolve {"resolution": "close"}',
        "resolve $packet close",
        '/packets/$packet {"verb": "close"}',
    ),
    Feature("long run: save", lambda c, s: c.run(s.own).export(s.file), None, "export $own $file"),
    Feature("long run: erase", lambda c, s: c.erase(s.own), command="erase $own --yes"),
    Feature("long run: import", lambda c, s: c.import_run(s.file), command="import $file"),
    Feature(
        "long run: send",
        lambda c, s: c.run(s.own).send("Go on.", seen_version=10**9),
        '/runs/$own/messages {"text": "Go on.", "seen_version": 1000000000}',
        "send $own More. --seen-version 1000000000",
        '/runs/$own/messages {"message:run": "Go on.", "seen_version": "1000000000"}',
    ),
    Feature(
        "long run: cancel",
        lambda c, s: c.run(s.own).cancel(),
        "/runs/$own/cancel {}",
        "cancel $own",
    ),
    Feature(
        "erase a tenant",
        lambda c, s: c.erase(tenant=s.tenant),
        command="erase --tenant $tenant --yes",
    ),
    Feature("token create", command="token create new --role submit"),
    Feature("token revoke", command="token revoke new"),
    Feature("vault remove", command="vault remove t0 crm"),
    Feature("vault change-key", command="vault change-key --lost"),
    Feature("recover", command="recover --yes"),
]
"""Each of these can be done only once, and some need those before them."""
