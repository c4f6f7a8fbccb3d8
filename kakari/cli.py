"""The `kakari` command. A command's module is imported only when it runs, to keep start-up short."""

import gc
import importlib
import sys
from contextlib import suppress
from typing import Any, NoReturn

import click

from kakari.commands.termination import exit_quietly, handle_signals, wrap_windows_pipe
from kakari.runtime.errors import KakariError

COMMANDS = {
    "new": "Start a project that extends the built-in grammar.",
    "check": "Find errors in rule files, and run their examples.",
    "compile": "Write a grammar as one parser file.",
    "fmt": "Format rule files, or convert them.",
    "parse": "Parse text.",
    "explain": "Show why each bunsetsu got its head.",
    "eval": "Measure accuracy on a treebank.",
    "test": "Show what an edit fixed and what it broke.",
    "add": "Add sentences to a suite, as drafts to correct.",
    "rules": "Show each rule's record on a treebank.",
    "suggest": "Propose rules that fix a grammar's errors.",
    "growth": "Show rules needed against sentences seen.",
    "query": "Search a treebank or text with a rule condition.",
    "train": "Fit a grammar's models or rule weights.",
    "experiment": "Measure learning curves and the worth of features.",
    "doubt": "List the least certain sentences of a corpus.",
    "stream": "Parse while the sentence is still arriving.",
    "frames": "Induce a table of case frames.",
    "mine": "Find repeated strings.",
    "lm": "Train and use a collocation language model.",
    "serve": "Open the workbench in a browser.",
    "cluster": "Parse many files on Dask.",
    "warmup": "Compile the kernels ahead of first use.",
}


class _LazyGroup(click.Group):
    # Around these two methods, click itself turns Ctrl-C and a closed pipe into exit status 1.
    def make_context(self, *arguments: Any, **keywords: Any) -> click.Context:
        with exit_quietly():
            return super().make_context(*arguments, **keywords)

    def invoke(self, ctx: click.Context) -> Any:
        with exit_quietly():
            return super().invoke(ctx)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"kakari.commands.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kakari")
def kakari() -> None:
    """A compiler for Japanese dependency grammars."""


def main() -> None:
    gc.set_threshold(100_000, 50, 100)  # importing numba makes many objects, and no garbage
    wrap_windows_pipe()
    with handle_signals(), exit_quietly():
        try:
            kakari()
        except KakariError as error:
            _exit_with_error(str(error))
        except MemoryError:
            _exit_with_error("kakari: there is not enough memory for this input")
        except BrokenPipeError:  # click could not print a usage error
            sys.exit(2)
        except OSError as error:
            _exit_with_error(f"{error.filename or 'kakari'}: {error.strerror or error}")


def _exit_with_error(message: str) -> NoReturn:
    with suppress(BrokenPipeError):
        click.echo(message, err=True)
    sys.exit(2)
