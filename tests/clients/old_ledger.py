"""Makes old.db with the continuum-agent package itself."""

import os
import sqlite3
import sys

from continuum import (
    ActionLedger,
    CheckpointManager,
    EventType,
    Run,
    SQLiteStorage,
    project,
)

storage = SQLiteStorage("old.db")


def charge(run, order, outcome=None, **options):
    ledger = ActionLedger(storage, run)
    key = ledger.claim("charge", {"card": "tok_visa"}, key=f"charge:{order}", **options).key
    if outcome in ("completed", "compensated"):
        ledger.complete(key, external_id=f"ch_{order}")
    if outcome == "compensated":
        ledger.compensate(key)
    if outcome == "failed":
        ledger.fail(key, "declined")


def first():
    storage.create_run_started(Run(run_id="batch", goal="Pay café 😀 invoices"))
    odd = {"z": [1.0, 1e-07, 1e22, 2**70, -0.0], "é": "\ud800\x7f/"}
    for kind, payload in [
        ("TASK_UPDATED", {"total": 10}),
        ("DEPENDENCY_DECLARED", {"resource": "data", "version": "v1"}),
        ("EVIDENCE_ADDED", {"evidence_id": "e1", "summary": "s", "source": "data"}),
        ("FINDING_ADDED", {"finding_id": "f1", "claim": "c", "evidence": ["e1"]}),
        ("DECISION_CREATED", {"decision_id": "d1", "decision": "go", "evidence": ["f1"]}),
        ("WORK_ADDED", {"task_id": "t1", "description": "one"}),
        ("WORK_ADDED", {"task_id": "t2", "description": "two"}),
        ("WORK_COMPLETED", {"task_id": "t1"}),
        ("WORK_COMPLETED", {"failed": True}),
        ("WORK_COMPLETED", {"count": 3}),
        ("MODEL_CHANGED", {"model": "m1"}),
        ("APPROVAL_REQUESTED", {"approval_id": "a1", "subject": "pay"}),
        ("APPROVAL_GRANTED", {"approval_id": "a1", "granted_by": "ops"}),
        ("TOOL_CALLED", odd),
    ]:
        storage.append_event("batch", EventType(kind), payload)
    charge("batch", 1, "completed", grant={"id": "g1", "scope": "s"})
    CheckpointManager(storage).checkpoint("batch")
    storage.compact_run("batch")
    charge("batch", 2, "completed", scoped_to_run=False)
    charge("batch", 3)
    charge("batch", 4, "failed")
    charge("batch", 5, "compensated")
    storage.create_run_started(Run(run_id="part:1", goal="A part", parent_run_id="batch"))
    charge("part:1", 6, "completed")
    storage.append_event("part:1", EventType.RUN_COMPLETED, {})


def state():
    events = [*storage.read_archived_events("batch"), *storage.read_events("batch")]
    print(project("batch", events).model_dump_json(), flush=True)


def later():
    ledger = ActionLedger(storage, "batch")
    ledger.reconcile(ledger.pending()[0].action_id, occurred=True)
    charge("batch", 7, "completed")


def keyless():
    storage.create_run_started(Run(run_id="r", goal="Upload"))
    ledger = ActionLedger(storage, "r")
    arguments = {"path": "./out//é.pdf", "copies": [2, 1.5], "url": "https://h//x", "on": True}
    ledger.complete(ledger.claim("upload", arguments).key, external_id="up_1")


def damage():
    with sqlite3.connect("old.db") as database:
        database.execute("UPDATE events_archive SET payload = replace(payload, 'v1', 'v2')")


globals()[sys.argv[1]]()
# As in a crash, so that the newest events are only in old.db-wal.
os._exit(0)
