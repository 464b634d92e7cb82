"""Checks the sidecar's OpenAPI document, and real calls and replies against it."""

import json
import sys
from urllib.request import urlopen

from jsonschema import validate as check
from openapi_spec_validator import validate

with urlopen(f"{sys.argv[1]}/openapi.json") as response:
    document = json.load(response)
validate(document)
unchecked = set(document["paths"]) - {"/healthz", "/v1/traces"}


def call(method, **params):
    operation = document["paths"][f"/v1/{method}"]["post"]
    check(params, operation["requestBody"]["content"]["application/json"]["schema"])
    with urlopen(f"{sys.argv[1]}/v1/{method}", json.dumps(params).encode()) as response:
        reply = json.load(response)
    check(reply, operation["responses"]["200"]["content"]["application/json"]["schema"])
    unchecked.discard(f"/v1/{method}")
    return reply


call("start_run", run_id="s", goal="g")
call("record_progress", run_id="r", completed=1, goal="g")
call("checkpoint", run_id="r", env={"data": "v1"})
assert call("history", run_id="r")["checkpoints"]
call("inspect", run_id="r")
call("record_summary", run_id="r", decisions=[{"what": "w"}], pinning={"model_id": "m"})
call("record_plan", run_id="r", plan_id="p", units=[{"id": "a", "title": "t"}])
call("record", run_id="r", facts=[{"type": "evidence", "id": "e", "summary": "s"}])
key = call("intercept_action", run_id="r", action_type="mail", arguments={"to": "a"})["action_key"]
call("fail_action", run_id="r", action_key=key, error="timeout")
call("validate", run_id="r")
call("resume")
call("reconcile_action", run_id="r", action_key=key, occurred=True, result={"n": 1})
call("complete_action", run_id="r", action_key=key)
call("list_actions", run_id="r")
call("gate", tool_name="Read")
call("observe", tool_name="Write", ok=True, files=[{"path": "gone", "sha256": None}])
assert call("propose_plan", run_id="r", goal="g", steps=[{"id": "a"}])["proposed"]
call("plan_status", run_id="r")
assert call("take_advice", run_id="r", finished=True)["advisory"]
call("briefing")
call("precompact")
assert unchecked == {"/v1/confirm", "/v1/compensate_action"}, unchecked
