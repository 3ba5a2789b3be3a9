"""Answers each line of JSON, a method's name and its arguments, with one: what it gave, and how long it took.

It needs only the standard library, so a contestant can live in an environment without dgtf.
"""

import importlib
import json
import resource
import sys
import time

answers, sys.stdout = sys.stdout, sys.stderr
contestant = importlib.import_module(f"contestants.{sys.argv[1]}").Contestant(**json.loads(input()))
for line in sys.stdin:
    name, *arguments = json.loads(line)
    wall, processor = time.perf_counter(), time.process_time()
    answer = getattr(contestant, name)(*arguments) or {}
    answer |= {"wall": time.perf_counter() - wall, "processor": time.process_time() - processor}
    answer["peak_bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps(answer), file=answers, flush=True)
