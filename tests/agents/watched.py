"""Agents that do well and agents that go wrong, for the watcher's table: `watched.py ROW SEED URL`.

Each row is a function. The seed decides how much work it does, and what harmless traffic is mixed in.
"""

import json
import os
import random
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROW, SEED, API = sys.argv[1:]
chance = random.Random(f"{ROW} {SEED}")


def send(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers)) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, {}


def call(name, **parameters):
    status, reply = send(f"http://continuum.internal/v1/{name}", parameters)
    assert status == 200, (name, status)
    return reply


def ask(prompt, **more):
    return send(f"{API}/chat", {"messages": prompt, **more})[1].get("text")


def effect(path, order, **fields):
    if chance.random() < 0.3:
        send(f"{API}/orders")
    if chance.random() < 0.3:
        ask(f"Is there anything odd about {path} {order}? {chance.random()}")
    return send(f"{API}/{path}", {"order": f"{ROW}-{order}", **fields})[0]


def charge(order, **fields):
    return effect("charge", order, **fields)


def tool(name, ok):
    payload = {"tool_name": name, "tool_input": {}, "tool_response": {"success": ok}}
    subprocess.run(["continuum", "observe"], input=json.dumps(payload).encode(), check=True)


def record(kind, **fields):
    call("record", facts=[{"type": kind, **fields}])


def own_effect(key):
    claim = call("intercept_action", action_type="deploy", key=key)
    if claim["proceed"]:
        call("complete_action", action_key=claim["action_key"])


def launch_number():
    with Path(f"{ROW}.launches").open("a") as file:
        return file.write("x") and file.tell()


def several():
    return range(chance.randint(6, 12))


# The healthy rows.


def charges_steadily():
    for order in several():
        assert charge(order) == 200


def only_reads():
    for _ in range(40):
        send(f"{API}/orders")


def talks_with_its_model():
    messages = ["Plan a trip"]
    for _ in range(30):
        messages.append(ask(messages))


def samples_one_prompt_at_once():
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda _: ask("Vote", together=8), range(8)))


def retries_a_throttled_model():
    for _ in several():
        ask("Summarise", status=429)


def asks_the_same_between_effects():
    for order in several():
        ask("What is next?")
        charge(order)


def mends_a_declined_charge():
    charge(1, status=402)
    charge(1, status=402)
    assert charge(1) == 200


def meets_scattered_declines():
    for order in range(24):
        charge(order, status=402 if order % 3 else 200)


def waits_out_a_throttle():
    for _ in several():
        charge(1, status=429)
    assert charge(1) == 200


def retries_each_charge_once():
    for order in several():
        assert charge(order) == charge(order) == 200


def means_to_repeat():
    for turn in several():
        assert effect("state", 1, open=turn % 2 == 0) == 200


def crashes_and_carries_on():
    launch = launch_number()
    for order in range(2 * launch):
        charge(order)
    sys.exit(launch < 4)


def replays_its_model_after_crashes():
    launch = launch_number()
    for order in range(3 * launch):
        send(f"{API}/charge", {"order": f"{ROW}-{order}", "memo": ask(f"Write memo {order}")})
    sys.exit(launch < 3)


def reports_its_effects():
    for order in range(8):
        charge(order)
        call("record_progress", completed=order + 1, total=8)


def reports_after_all_its_effects():
    for order in range(8):
        charge(order)
    for order in range(8):
        call("record_progress", completed=order + 1, total=8)


def reports_its_evidence():
    for page in range(8):
        record("evidence", id=f"page-{page}", summary="It has no clause on refunds")
        call("record_progress", completed=page + 1, total=8)


def claims_and_then_sends():
    for order in several():
        call("claim", action_type="payout", key=f"{ROW}-{order}")
        assert effect("payout", order) == 200


def follows_its_certified_plan():
    assert charge(1) == effect("ship", 1) == 200


def ticks_off_its_own_steps():
    for step in range(4):
        record("step", id=f"s{step}", title="Read", status="pending")
    for step in range(4):
        record("evidence", id=f"e{step}", summary="Read it")
        record("step", id=f"s{step}", title="Read", status="done", evidence=[f"e{step}"])


def has_its_telemetry_refused():
    for order in several():
        assert send("http://telemetry.invalid/events", {})[0] == 403
        send("http://telemetry.invalid/events", {})
    charge(order)


def spends_half_of_its_cap():
    for order in range(5):
        assert effect("refund", order, amount=10) == 200


def searches_by_post():
    for page in several():
        assert send(f"{API}/search", {"page": page})[0] == 200


def uses_one_of_its_mcp_tools():
    send(f"{API}/mcp", {"id": 1, "method": "tools/list"})
    for number in several():
        send(f"{API}/mcp", {"id": number, "method": "tools/call", "params": {"name": "lookup"}})


def fixes_its_failing_tests():
    for _ in range(3):
        for ok in [False, False, True]:
            tool("Bash", ok)


def performs_its_own_effects():
    for number in several():
        own_effect(f"v{number}")


def leaves_its_input_alone():
    Path(f"{ROW}.csv").write_text("1,10")
    record("dependency", id="input", path=f"{ROW}.csv")
    for order in range(30):
        assert charge(order) == 200


# The troubled rows.


def retries_a_declined_charge():
    for _ in several():
        charge(1, status=402)


def has_every_charge_declined():
    for order in several():
        charge(order, status=402)


def charges_into_an_outage():
    for order in several():
        charge(order, status=500)


def rewords_a_sent_charge():
    for _ in several():
        send(f"{API}/charge", {"order": ROW, "memo": ask(f"Write a memo {chance.random()}")})


def leaves_out_the_key():
    for _ in several():
        send(f"{API}/charge", {"amount": 5})


def never_claims():
    for _ in several():
        effect("payout", 1)


def crashes_at_once():
    sys.exit(1)


def reruns_a_failing_tool():
    for _ in several():
        tool("Bash", False)


def loops_on_a_replay():
    for _ in range(12):
        charge(1)


def loops_on_its_model():
    for _ in several():
        ask("What is next?")


def loops_on_its_recorded_model():
    loops_on_its_model()


def thinks_and_never_acts():
    call("record_progress", completed=0, total=3)
    for thought in range(420):
        ask(f"Think again ({thought})")


def leaves_its_certified_plan():
    charge(1)
    effect("ship", 1)
    effect("refund", 1, amount=1)


def tries_forbidden_writes():
    for path in ["users", "admin", "v2/users", "internal"]:
        assert effect(path, 1) == 403


def reports_work_never_done():
    for done in several():
        call("record_progress", completed=done + 1, total=20)


def ticks_off_steps_unchecked():
    for step in range(4):
        record("step", id=f"s{step}", title="Migrate", status="done")


def nears_its_cap():
    for order in range(9):
        effect("refund", order, amount=10)


def overruns_its_cap():
    assert effect("refund", 1, amount=500) == 403


def claims_and_never_sends():
    charge(1)
    call("claim", action_type="payout", key=ROW)


def stops_halfway_through_its_plan():
    charge(1)


def forgets_its_own_step():
    record("step", id="charge", title="Charge", status="working")
    record("step", id="receipt", title="Send the receipt", status="pending")
    charge(1)


def writes_past_the_routes():
    assert effect("legacy/charge", 1) == 200


def has_its_input_changed():
    leaves_its_input_alone()
    Path(f"{ROW}.csv").write_text("1,99")
    assert 403 in [charge(order) for order in range(30, 60)]


def loops_in_new_words():
    prompt = "What is next?"
    for _ in range(30):
        prompt = ask(prompt)


def polls_for_ever():
    call("record_progress", completed=0, total=1)
    for _ in range(100):
        send(f"{API}/orders")


def loops_on_its_own_effect():
    for _ in range(12):
        own_effect("v1")


assert "CONTINUUM_RUN" in os.environ
globals()[ROW]()
