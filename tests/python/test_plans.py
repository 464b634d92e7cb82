import pytest

from continuum_gateway import BadRequest, Continuum, NotInPlan, StepNotReady


def test_effects_follow_a_plan_that_the_agent_proposed(project):
    run = Continuum().run("job", goal="Sell")
    made = []
    pay = run.effect("pay", key="{order}")(lambda order: made.append(f"pay {order}"))
    ship = run.effect("ship", key="{order}")(lambda order: made.append(f"ship {order}"))

    with pytest.raises(BadRequest, match="nowhere"):
        run.propose_plan("Sell", [{"id": "pay", "needs": ["nowhere"]}])
    proposal = run.propose_plan(
        "Sell",
        [
            {"id": "pay", "effects": [{"action_type": "pay", "by_agent": True}]},
            {
                "id": "ship",
                "needs": ["pay"],
                "effects": [{"action_type": "ship", "by_agent": True}],
            },
        ],
    )
    assert run.plan() is None
    assert project.cli("plan", "certify", "job", "--proposal", proposal["digest"]).returncode == 0

    with pytest.raises(StepNotReady, match="waits for the step 'pay'"):
        ship(1)
    run.submit("pay")
    assert run.ready() == ["pay"]
    pay(1)
    with pytest.raises(NotInPlan):
        pay(2)
    ship(1)
    assert made == ["pay 1", "ship 1"]
    assert run.plan()["passed"]
