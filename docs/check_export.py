"""Checks a `continuum export` file. Usage: python3 check_export.py EXPORT"""

import hashlib
import json
import sys
from collections.abc import Iterable

EVENT_STARTS_AT = len('{"hash":"","event":') + 64


def check(lines: Iterable[bytes]) -> int:
    """Returns the number of events, or raises ValueError at the first flaw."""
    heads: dict[str, tuple[int, str]] = {}
    hashes, count, has_heads, has_ended = hashlib.sha256(), 0, False, False
    for number, raw in enumerate(lines, 1):
        line = json.loads(raw)
        if has_ended:
            holds = False
        elif "event" in line:
            event = line["event"]
            digest = hashlib.sha256(raw.rstrip()[EVENT_STARTS_AT:-1])
            sequence, previous = heads.get(event["run_id"], (0, None))
            follows = (event["sequence"], event["prev_hash"]) == (sequence + 1, previous)
            holds = follows and digest.hexdigest() == line["hash"] and not has_heads
            heads[event["run_id"]] = (event["sequence"], line["hash"])
            hashes.update(digest.digest())
            count += 1
        elif "head" in line:
            head, has_heads = line["head"], True
            holds = heads.pop(head["run_id"], None) == (head["sequence"], head["hash"])
        else:
            end = {"format": 1, "events": count, "digest": hashes.hexdigest()}
            holds = has_ended = not heads and line["end"] == end
        if not holds:
            raise ValueError(f"line {number} does not follow from those before it")
    if not has_ended:
        raise ValueError("the export stops before its end")
    return count


if __name__ == "__main__":
    with open(sys.argv[1], "rb") as export:
        try:
            print(f"intact: {check(export)} events")
        except (ValueError, KeyError, TypeError) as flaw:
            sys.exit(f"not intact: {flaw}")
