"""Fixtures for all tests."""

import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

import kakari

# Seeded, so that a failure repeats; no deadline, since the first example may compile a kernel.
settings.register_profile(
    "kakari", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("kakari")


@pytest.fixture(scope="session")
def parser():
    """The built-in rules, without models."""
    return kakari.load("ja-rules")


@pytest.fixture(scope="session")
def engine(parser):
    return parser.engine


@pytest.fixture(scope="session")
def config(engine):
    return engine.config


@pytest.fixture
def cli(monkeypatch, capsysbinary):
    """Run `kakari ARGUMENTS...` in this process. Return returncode, stdout and stderr, as text."""
    import io

    from kakari.cli import main

    def run_command(*arguments, input=""):
        data = input.encode() if isinstance(input, str) else input
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data), encoding="utf-8"))
        monkeypatch.setattr(sys, "argv", ["kakari", *map(str, arguments)])
        status = 0
        try:
            main()
        except SystemExit as exit_request:
            status = exit_request.code or 0
        out, err = capsysbinary.readouterr()
        return subprocess.CompletedProcess(arguments, status, out.decode(), err.decode())

    return run_command


@pytest.fixture
def spawn():
    """Start `kakari ARGUMENTS...` as a process with pipes, which is ended after the test."""
    processes = []

    def start_process(*arguments, env=None, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, "-m", "kakari", *map(str, arguments)]
        processes.append(subprocess.Popen(command, env=os.environ | (env or {}), **pipes | options))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.wait()
