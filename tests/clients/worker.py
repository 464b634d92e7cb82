"""Bills each of 1,000 documents, going on from where its run has got to."""

import json
import subprocess
import sys
import urllib.error
import urllib.request

RUN, URL, TARIFF = sys.argv[1:]
TOTAL = 1000


def continuum(*args, stdin=None):
    return subprocess.check_output(["continuum", *args], input=stdin, text=True)


def record(*facts):
    lines = "\n".join(json.dumps(fact) for fact in facts)
    continuum("record", RUN, "--origin", "deterministic", "--file", "-", stdin=lines)


def bill(document):
    body = json.dumps({"order": document}).encode()
    try:
        urllib.request.urlopen(urllib.request.Request(URL, body)).close()
    except urllib.error.HTTPError as error:
        if error.headers["Continuum-Refusal"] != "already_completed":
            raise


record(
    {"type": "progress", "total": TOTAL},
    {"type": "dependency", "id": "documents", "version": "v1"},
    {"type": "dependency", "id": "tariff", "version": TARIFF},
    {"type": "evidence", "id": "price", "source": "tariff", "summary": f"As in {TARIFF}"},
    {"type": "finding", "id": "fee", "evidence": ["price"]},
    {"type": "decision", "id": "bill", "evidence": ["fee"]},
    {"type": "step", "id": "billing", "evidence": ["bill"], "status": "working"},
)
completed = json.loads(continuum("status", RUN, "--json"))["progress"]["completed"]
for document in range(completed + 1, TOTAL + 1):
    bill(document)
    with open("done.txt", "a") as done:
        print(document, file=done)
    batch = {"type": "evidence", "id": f"batch-{document}", "source": "documents"}
    record({"type": "progress", "completed": document}, *[batch] * (document % 100 == 0))
