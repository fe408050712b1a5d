from roundsman import Agent, Call, Say, Scripted
from tests.integration.evaluation.shop import compared
from tests.support.frameworks.plain import Plain


def test_a_frameworks_tools_get_stand_ins_too(serve):
    paid = []

    def refund(usd: float) -> str:
        paid.append(usd)
        return "Refunded."

    def guest(usd):
        script = Scripted([Call("refund", usd=usd), Say("Done.")])
        return Agent("guest", model=script, harness=Plain([refund], flagged=["refund"]))

    fleet = serve(guest(250))
    fleet.resolve(fleet.run("Refund A."), "approve")
    assert [compared(fleet, guest(usd)).verdict for usd in (250, 900)] == ["same", "worse"]
    assert paid == [250]
