import asyncio
import dataclasses
import decimal
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pydantic
import pytest

import continuum_gateway as library
from continuum_gateway import Continuum, UnknownSideEffect, Verdict

PAY = """
run = Continuum().run("job", goal="Bill December")

@run.effect("pay", key="{order}")
def pay(order, note=""):
    act(order)
    return {"id": f"ch_{order}"}

for order in (1, 2, 3):
    try:
        print(pay(order, note=os.urandom(4).hex())["id"])
    except Refused as error:
        print(type(error).__name__)
"""


@dataclasses.dataclass
class Order:
    number: int
    total: decimal.Decimal


@pytest.mark.parametrize("under", [(), ("exec", "--run-id", "job")])
def test_a_killed_call_is_in_doubt_and_no_other_is_repeated(project, under):
    assert project.script(PAY, under=under, KILL_AT="2").returncode != 0
    assert project.script(PAY, under=under).stdout.split() == ["ch_1", "UnknownSideEffect", "ch_3"]
    project.resolve_all("--occurred")
    assert project.script(PAY, under=under).stdout.split() == ["ch_1", "AlreadyCompleted", "ch_3"]
    assert project.effects() == ["1", "2", "3"]
    assert project.cli("verify").returncode == 0


def test_a_dry_run_performs_nothing(project):
    ran = project.script(PAY, under=("exec", "--run-id", "job", "--dry-run"))
    assert (ran.stdout.split(), project.effects()) == (["DryRun"] * 3, [])


@pytest.mark.parametrize(
    "value", [None, 0, "é", [1], (1, "a"), {}, {"a": 1.5}, {"__return_value__": 1}, 10**30]
)
def test_a_repeat_returns_the_first_result(continuum, value):
    calls = []
    give = continuum.run("job").effect("give")(lambda: calls.append(1) or value)
    assert [give(), give(), len(calls)] == [value, value, 1]


def test_a_result_is_rebuilt_or_else_its_loss_is_said(run, caplog):
    def make(name, result, **options):
        return run.effect(name, **options)(lambda: result)

    order = Order(1, decimal.Decimal("2.50"))
    rebuilt = make("a", order, decode=lambda o: Order(o["number"], decimal.Decimal(o["total"])))
    assert [rebuilt(), rebuilt(), caplog.text] == [order, order, ""]
    plain = make("b", order)
    assert [plain(), plain()] == [order, {"number": 1, "total": "2.5"}]
    assert "give `decode`" in caplog.text
    for name, result in [("c", object()), ("d", "x" * 2_000_000)]:
        lost = make(name, result, receipt=lambda _: "ch_1")
        assert lost() is result
        with pytest.raises(library.AlreadyCompleted) as refusal:
            lost()
        assert refusal.value.external_id == "ch_1"


def test_arguments_make_one_key_however_they_are_passed(run):
    calls = []

    @run.effect("send", volatile=["at"])
    def send(to, copies=1, *, at=None, **more):
        calls.append((to, copies, more))

    for call in [("a",), ("a", 1), ("b",), ("a", 2)]:
        send(*call, at=object())
    send(to="a")
    send("a", tags={"x", "y"})
    send("a", tags={"y", "x"})
    assert calls == [("a", 1, {}), ("b", 1, {}), ("a", 2, {}), ("a", 1, {"tags": {"x", "y"}})]
    with pytest.raises(TypeError, match="`to` cannot identify"):
        send(object())


def test_a_key_is_made_by_the_gateways_own_rules(run):
    pay = run.effect("pay", key="order:{order.number}")(lambda order, db=None: order.total)
    results = [
        pay(Order(number, total), object()) for number, total in [(7, 1), (7.0, 2), ("7", 3)]
    ]
    assert (results, [action["key"] for action in run.actions()]) == ([1, 1, 1], ["order:7"])
    with pytest.raises(library.BadRequest, match="order.number"):
        pay(Order(None, 4))
    for key in ["order", "order_id", "{ordre}"]:
        with pytest.raises(ValueError, match="ord"):
            run.effect("pay", key=key)(lambda order: None)


def test_only_an_error_that_proves_nothing_happened_allows_a_retry(project, run):
    calls = []

    @run.effect("pay", key="{order}", not_performed=ValueError)
    def pay(order, error):
        calls.append(order)
        raise error

    for order, error, second in [
        (1, ValueError(), ValueError),
        (2, TimeoutError("sk_live_secret"), UnknownSideEffect),
        (3, KeyboardInterrupt(), UnknownSideEffect),
    ]:
        for expected in (type(error), second):
            with pytest.raises(expected):
                pay(order, error)
    with pytest.raises(ValueError):
        pay(1, ValueError())
    with pytest.raises(library.BudgetExhausted):
        pay(1, ValueError())
    assert calls == [1, 1, 2, 3, 1]
    assert "sk_live_secret" not in project.cli("export").stdout


def test_a_look_at_the_other_system_settles_a_doubt_but_not_through_a_gateway(project, continuum):
    def guarded(run, verdict):
        return run.effect("pay", key="{order}", on_unknown=lambda _: verdict)(lambda order, f: f())

    run = continuum.run("job")
    for order in (1, 2):
        with pytest.raises(ZeroDivisionError):
            guarded(run, None)(order, lambda: 1 / 0)
    remote = Continuum(project.gateway()).run("job")
    for pay in (guarded(run, None), guarded(remote, Verdict(False))):
        with pytest.raises(UnknownSideEffect):
            pay(1, pytest.fail)
    assert guarded(run, Verdict(True, "found", "ch_1"))(1, pytest.fail) == "found"
    assert guarded(run, Verdict(False))(2, lambda: "again") == "again"


def test_an_async_function_is_completed_only_once_it_has_been_awaited(project, run):
    calls = []

    @run.effect("pay", key="{order}")
    async def pay(order, began=None):
        calls.append(order)
        if began:
            began.set()
            await asyncio.Event().wait()
        await asyncio.sleep(0)
        return order

    async def main():
        assert await asyncio.gather(pay(1), pay(1), pay(1)) == [1, 1, 1]
        began = asyncio.Event()
        tasks = [asyncio.create_task(pay(2, began))]
        await began.wait()
        tasks.append(asyncio.create_task(pay(3)))
        await asyncio.sleep(0)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    asyncio.run(main())
    assert (calls, project.statuses()) == ([1, 2], ["completed", "unknown", "failed"])


def test_work_that_would_come_after_the_return_is_refused(run):
    with pytest.raises(TypeError, match="generator"):
        run.effect("a")(lambda: (yield))
    with pytest.raises(TypeError, match="async def"):
        run.effect("b")(lambda: asyncio.sleep(0))()
    assert [action["status"] for action in run.actions()] == ["unknown"]


def test_threads_and_forked_processes_share_a_run(project, run):
    @run.effect("pay", key="{order}")
    def pay(order):
        with open("effects.txt", "a") as effects:
            print(order, file=effects)
        return order

    orders = [number % 10 for number in range(80)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(pay, orders)) == orders
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=lambda n=n: [pay(n), pay(1)]) for n in (10, 11)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [pay(10), pay(11)] == [10, 11]
    assert sorted(map(int, project.effects())) == list(range(12))


def test_a_claim_by_another_process_does_not_lose_a_success(project, continuum):
    rivals = []

    @continuum.run("job").effect("pay", key="{order}")
    def pay(order):
        rivals.append(project.script(PAY).stdout.split()[0])
        return {"id": "first"}

    assert [pay(1), pay(1), rivals] == [{"id": "first"}, {"id": "first"}, ["UnknownSideEffect"]]


def test_an_effect_is_reported_even_if_the_binary_dies_meanwhile(project, continuum):
    run = continuum.run("job")

    @run.effect("pay")
    def pay():
        children = Path(f"/proc/self/task/{threading.get_native_id()}/children").read_text()
        os.kill(int(children.split()[-1]), signal.SIGKILL)

    pay()
    assert project.statuses() == ["completed"]


def test_each_refusal_has_its_class_and_runs_nothing(project):
    project.configure("""
        [[routes]]
        host = "api.example.com"
        action_type = "charge"
        key_template = "{order}"
        [[caps]]
        name = "pay"
        action_types = "pay"
        sum = "amount"
        max = 10
    """)
    run = Continuum().run("job")
    pay = run.effect("pay", key="{order}")(lambda order, amount: pytest.fail("it ran"))
    for command, amount, expected in [
        ("runs", decimal.Decimal("10.01"), library.CapExceeded),
        ("runs", -1, library.AmountUnavailable),
        ("freeze job", 1, library.Frozen),
        ("revoke job", 1, library.Revoked),
    ]:
        assert project.cli(*command.split()).returncode == 0
        with pytest.raises(expected):
            pay(1, amount)
    other = Continuum().run("other")
    with pytest.raises(library.BadRequest, match="a route has"):
        other.effect("charge", key="{order}")(lambda order: pytest.fail("it ran"))(1)
    assert other.claim("charge", "2").startswith("action_")
    with pytest.raises(library.NoRun):
        Continuum().run()
    for broken in (Continuum("http://127.0.0.1:1"), Continuum(binary="missing")):
        with pytest.raises(library.Unavailable):
            broken.run("job")


def test_facts_checkpoints_and_resume(project, run):
    run.record("dependency", "invoices", version="v7")
    run.record("evidence", "e1", source="invoices", summary="Invoice 7 is unpaid")
    run.progress(3, 10)
    assert run.checkpoint("halfway")["completed"] == run.state()["progress"]["completed"] == 3
    assert run.resume(env={"invoices": "v7"}).mode == "request_human"
    project.cli("confirm", "job")
    assert run.resume(env={"invoices": "v7"})
    changed = run.resume(env={"invoices": "v8"})
    assert (bool(changed), changed.mode) == (False, "repair_and_resume")
    with pytest.raises(library.BadRequest):
        run.record("evidense", "e2")


def test_no_framework_is_imported_until_it_is_used(project):
    ran = project.script("""
        import continuum_gateway.adapters, continuum_gateway.replayguard
        print(*{name.split(".")[0] for name in sys.modules})
    """)
    frameworks = {"agents", "langchain_core", "langgraph", "playwright", "pydantic", "stripe"}
    assert "continuum_gateway" in ran.stdout and not frameworks & set(ran.stdout.split())


def test_a_default_key_tells_models_apart_and_equal_amounts_not(continuum):
    class Method(pydantic.BaseModel):
        pass

    class Bank(Method):
        iban: str

    class Payment(pydantic.BaseModel):
        to: Method
        amount: decimal.Decimal

    run = continuum.run("job")
    pay = run.effect("pay")(lambda payment: str(payment.amount))
    calls = [("A", "10.0"), ("A", "10.00"), ("B", "10"), ("A", "100")]
    results = [pay(Payment(to=Bank(iban=iban), amount=amount)) for iban, amount in calls]
    assert results == ["10.0", "10.0", "10", "100"]
    with pytest.raises(ValueError, match="a method needs a key"):
        run.effect("pay")(lambda self, order: None)
