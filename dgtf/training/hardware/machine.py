"""What this process may use of the machine, found without TensorFlow."""

import math
import os
import subprocess
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

_LIMITS = Path("/sys/fs/cgroup")  # A container's.


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(ValueError, OSError):
        quota, period = map(int, (_LIMITS / "cpu.max").read_text().split())
        count = min(count, math.ceil(quota / period))
    return count


def memory_bytes() -> float:
    limits = [math.inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(ValueError, OSError):
        limits.append(int((_LIMITS / "memory.max").read_text()))
    return min(limits)


def installed_gpus() -> list[str]:
    """Each one's name, memory and driver, as NVIDIA's driver lists them. TensorFlow may still fail to use them."""
    command = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.splitlines()
    except (OSError, subprocess.SubprocessError):
        return []


def visible_gpus() -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them."""
    installed, chosen = installed_gpus(), os.environ.get("CUDA_VISIBLE_DEVICES")
    if chosen is None or not installed:
        return [str(number) for number in range(len(installed))]
    # CUDA reads up to the first name that is no GPU's.
    names = (name.strip() for name in chosen.split(","))
    return list(takewhile(lambda name: name.isdecimal() or name.startswith(("GPU-", "MIG-")), names))
