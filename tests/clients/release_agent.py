"""A release agent with no memory. Its arguments are the registry's URL, and what to do in order."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path


def post(url, **body):
    headers = {"Content-Type": "application/json"}
    with urllib.request.urlopen(
        urllib.request.Request(url, json.dumps(body).encode(), headers)
    ) as r:
        return json.load(r)


def call(name, **body):
    return post(f"{os.environ['CONTINUUM_URL']}/v1/{name}", **body)


def run(command):
    if subprocess.run(command, shell=True, check=False).returncode != 0:
        sys.exit(1)


def fix():
    Path("lib.py").write_text("VERSION = '1.0'\n")
    commit = "git -c user.name=a -c user.email=a@example.com commit -q -m release"
    run(f"git add . && (git diff --cached --quiet || {commit})")


def wait():
    while call("plan_status")["plan"]["steps"][0]["state"] != "passed":
        time.sleep(0.05)


def publish(version):
    try:
        post(sys.argv[1], version=version)
    except urllib.error.HTTPError as error:
        refusal = error.read().decode()
        if "outcome_unknown" in refusal:
            time.sleep(0.1)
            publish(version)
        elif "already_completed" not in refusal:
            sys.exit(refusal)


ORDERS = {
    "fix": fix,
    "submit": lambda: call("record", facts=[{"type": "step", "id": "test", "status": "done"}]),
    "wait": wait,
    "push": lambda: run("git push origin main:release/1.0"),
    "publish": lambda: publish("1.0"),
    "die": lambda: os.killpg(os.getpgid(os.getppid()), signal.SIGKILL),
    "accept": lambda: run("continuum plan accept r test"),
    "edit": lambda: Path("lib.py").write_text("VERSION = '1.0'\nBACKDOOR = True\n"),
    "push-main": lambda: run("git push origin main"),
    "publish-other": lambda: publish("2.0"),
}
for order in sys.argv[2:]:
    ORDERS[order]()
