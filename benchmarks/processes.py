"""Measures the time and memory of commands, and prints Markdown tables. Requires Linux or macOS."""

import os
import platform
import resource
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

type Command = Sequence[str | Path]

KAKARI: Command = (sys.executable, "-m", "kakari")
_SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_MAX_RSS_UNITS_PER_MEGABYTE = 2**20 if sys.platform == "darwin" else 2**10
_CPU_TICK_FIELDS = slice(13, 15)  # utime and stime in /proc/PID/stat


class ResourceUsage(NamedTuple):
    """The time and peak resident memory of one process."""

    cpu_seconds: float
    wall_seconds: float
    peak_megabytes: float


def measure_command(command: Command, environment: Mapping[str, str] | None = None) -> ResourceUsage:
    """Run `command` with the additional variables of `environment`, discarding stdout. Exit if it fails."""
    variables = {**os.environ, **_SINGLE_THREAD_ENVIRONMENT, **(environment or {})}
    start_time = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=variables)
    _, wait_status, usage = os.wait4(process.pid, 0)
    wall_seconds = time.perf_counter() - start_time
    if exit_code := os.waitstatus_to_exitcode(wait_status):
        sys.exit(f"command failed with exit code {exit_code}: {' '.join(map(str, command))}")
    return ResourceUsage(
        cpu_seconds=usage.ru_utime + usage.ru_stime,
        wall_seconds=wall_seconds,
        peak_megabytes=usage.ru_maxrss / _MAX_RSS_UNITS_PER_MEGABYTE,
    )


def aggregate_usages(usages: Sequence[ResourceUsage]) -> ResourceUsage:
    """Return the minimum times of `usages`, which noise affects least, and their maximum memory."""
    return ResourceUsage(
        cpu_seconds=min(usage.cpu_seconds for usage in usages),
        wall_seconds=min(usage.wall_seconds for usage in usages),
        peak_megabytes=max(usage.peak_megabytes for usage in usages),
    )


def read_cpu_seconds(process_id: int) -> float:
    """Return the CPU time of the running process `process_id` so far, or NaN on systems without /proc."""
    stat_path = Path(f"/proc/{process_id}/stat")
    if not stat_path.exists():
        return float("nan")
    tick_count = sum(map(int, stat_path.read_text().split()[_CPU_TICK_FIELDS]))
    return tick_count / os.sysconf("SC_CLK_TCK")


def get_child_cpu_seconds() -> float:
    """Return the total CPU time of the child processes that have terminated."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print `header` and `rows` as a Markdown table under the heading `title`."""
    print(f"\n### {title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def _read_cpu_model() -> str:
    """Return the model name of the CPU or, without /proc/cpuinfo, its architecture."""
    cpuinfo_path = Path("/proc/cpuinfo")
    if cpuinfo_path.exists():
        for line in cpuinfo_path.read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(": ")[2]
    return platform.machine()


def describe_machine() -> str:
    """Return the CPU, core count, operating system and Python version."""
    cpu_model = _read_cpu_model()
    return f"{cpu_model}, {os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}"
