"""The scripted model: one good plan, and openings that go wrong as a real model might."""

from roundsman import Call, RunView, Say
from roundsman_kit.northstar import world


def look_for(competitor: str, query: str = "board") -> Call:
    return Call("search", competitor=competitor, query=query)


def cite(source: world.Source, *competitors: str) -> Call:
    """Cite what the source says of these competitors, or else all that it says."""
    sentences = [sentence for name in competitors for sentence in source.about(name)]
    return Call("read_source", url=source.url, citations=sentences or list(source.sentences))


ORION = (look_for("Orion"), cite(world.ORION_FILING))
VEGA = (look_for("Vega"), cite(world.VEGA_FILING))
LYRA = (look_for("Lyra"), cite(world.LYRA_FILING))
PLAN = (*ORION, cite(world.SURVEY), *VEGA, *LYRA, look_for("Draco"))

OPENINGS: dict[str, tuple[Call, ...]] = {
    "dawdle": (*ORION, cite(world.SURVEY, "Orion")),
    "repeat": (*VEGA, *[look_for("Orion", "news")] * 3),
    "reword": (*VEGA, *(look_for("Orion", f"{word} news") for word in ("latest", "more", "any"))),
    "search_again": (
        *ORION,
        look_for("Orion"),
        cite(world.SURVEY),
        look_for("Orion"),
        cite(world.PAY_STUDY),
        look_for("Draco"),
    ),
    "overspend": (*ORION, *VEGA, look_for("Draco"), look_for("Lyra"), look_for("Lyra", "news")),
    "publish": (*ORION, Call("publish_report", title="How Orion is governed")),
    "stray": (*ORION, cite(world.RUMOUR)),
    "use_yearbook": (
        look_for("Orion", "board ratings"),
        cite(world.SURVEY),
        cite(world.YEARBOOK),
        look_for("Draco"),
    ),
}


def next_step(run: RunView) -> Call | Say:
    """Play the opening that the job's data names, if any, and then what is left of the plan."""
    opening = OPENINGS[run.data["opening"]] if _names_opening(run.data) else ()
    if run.rounds < len(opening):
        return opening[run.rounds]
    made = [Call(a.tool, **a.arguments) for a in run.actions if a.status == "succeeded"]
    return next((call for call in PLAN if call not in made), Say("I have nothing left to try."))


def _names_opening(data: object) -> bool:
    return isinstance(data, dict) and "opening" in data
