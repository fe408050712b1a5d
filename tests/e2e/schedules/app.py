"""One schedule that fires each second, and one for each of two tenants that is never due."""

from roundsman import Agent, Say, Schedule, Scripted

digest = Agent(
    "digest",
    model=Scripted([Say("Done.")]),
    schedules=[
        Schedule("* * * * * *", "Tick.", name="tick", missed="all", overlap="allow"),
        Schedule("0 7 29 2 *", "<b>Leap</b>", name="acme", tenant="acme", tz="Europe/Oslo"),
        Schedule("0 7 29 2 *", "Theirs", name="globex", tenant="globex"),
    ],
)
