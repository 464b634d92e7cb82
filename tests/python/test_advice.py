import pytest

from continuum_gateway import Continuum, Unavailable


def test_an_agent_is_told_once_what_it_has_forgotten(project):
    run = Continuum().run("job", goal="Sell")
    run.record("step", "receipt", title="Send the receipt", status="pending")
    assert run.advice() is None
    advisory = run.advice(finished=True)
    assert (advisory.category, advisory.severity) == ("forgotten_work", "warning")
    assert "`receipt`" in advisory.message and advisory.receipt > advisory.id
    assert run.advice(finished=True) is None


def test_a_failed_watcher_is_not_taken_for_good_news(project):
    run = Continuum().run("job", goal="Sell")
    with open(".continuum/gateway.toml", "a") as config:
        config.write("\n[watch]\njudge = 'exit 1'\n")
    assert project.cli("watch", "job", "--once").returncode == 1
    with pytest.raises(Unavailable, match="watcher has failed"):
        run.advice()
