"""The `trinity-ops` command. A subcommand's module is imported only when it is called, so that each starts fast."""

import atexit
import errno
import gc
import os
import pkgutil
import signal
import sys
from pathlib import Path
from typing import Any

import click

from trinity_ops.base.errors import OpsError, Transient, unknown_name
from trinity_ops.cli.invocation import invocation

# Each one's module in commands/, and its line in the help.
COMMANDS = {
    "run": ("run", "Run a benchmark's DAG once, or score a checkpoint, and print the verdict."),
    "experiment": ("studies", "Compare settings or commits, each with the same seeds."),
    "bisect": ("studies", "Find the commit behind a drop, a failed check or a crash."),
    "up": ("run", "Start Airflow's UI and Ray on this machine, until Ctrl-C."),
    "runs": ("store", "List the published runs, newest first."),
    "compare": ("store", "Compare two published runs, task by task."),
    "episodes": ("episodes", "List, search and print the episodes of a run or a dump."),
    "download": ("store", "Copy a published run here, with checksums. Run it again to resume."),
    "baseline": ("store", "Fix or restart the nights that a benchmark is judged against."),
    "prune": ("store", "Remove old run folders and stored weights, as far as the site file's retention says."),
    "doctor": ("doctor", "Check a deployment, and say how to fix what is wrong."),
    "merge": ("merge", "Merge FSDP shards or .distcp files into a folder that vLLM and transformers load."),
    "analyze": ("analyze", "Count successes and turns in rollout dumps."),
    "score": ("stages", "Verify rows that have a response and an answer."),
    "configure": ("stages", "Make a run folder with a checked Trinity config."),
    "train": ("stages", "Train a configured run on the Ray cluster that this machine belongs to."),
    "prepare": ("stages", "Make a run folder for scoring a checkpoint: its tasks, and its weights merged."),
    "serve": ("evaluation", "Serve a model with vLLM on loopback, until stopped."),
    "evaluate": ("evaluation", "Score a served model on a benchmark's held-out tasks."),
    "publish": ("stages", "Judge a finished run against its history, and publish it."),
    "survey": ("studies", ""),  # only operators call it
}
_RETRYABLE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE)


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            raise click.UsageError(unknown_name("command", cmd_name, COMMANDS))
        module, summary = COMMANDS[cmd_name]
        command: click.Command = pkgutil.resolve_name(f"{__name__}.commands.{module}:{cmd_name}")
        command.help = f"{summary}\n\n{command.help or ''}"
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items() if summary])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="trinity-ops")
# The operators pass these.
@click.option("--run-dir", hidden=True, type=Path)
@click.option("--time-limit", hidden=True, type=click.FloatRange(min=0, min_open=True))
@click.pass_context
def cli(context: click.Context, /, **job: Any) -> None:
    """Train, merge, serve, evaluate and publish Trinity-RFT benchmarks."""
    invocation.begin(str(context.invoked_subcommand), **job)


def main() -> None:
    # These unwind, as Ctrl-C does, which stops what we started. A script's `&` would leave SIGINT ignored.
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    for number in (signal.SIGINT, signal.SIGTERM, *(() if under_nohup else (signal.SIGHUP,))):
        signal.signal(number, signal.default_int_handler)
    # Importing torch, or reading a dump, makes millions of objects that live on. By default the collector would walk
    # them again and again, and once more at the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    transient = False
    try:
        invocation.check_version()
        sys.exit(cli.main(prog_name="trinity-ops", standalone_mode=False))
    except click.Abort:
        message, status = "Interrupted.", 130
        transient = True  # as when its node shuts down
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        message, status = error.format_message(), error.exit_code
    except OpsError as error:
        message, status, transient = str(error), 1, isinstance(error, Transient)
    except OSError as error:
        message, status = f"{error.filename}: {error.strerror}" if error.filename else str(error), 1
        transient = error.errno in _RETRYABLE_ERRNOS
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            message = f"The disk is full ({message}). Free some space, or set retention in the site file."
    except MemoryError:
        message, status = "The memory ran out.", 1
    except UnicodeEncodeError as error:  # any argument can hold such bytes, and fail wherever it is first written
        around = error.object[max(0, error.start - 40) : error.end + 40]
        message, status = f"{around!a} cannot be written as {error.encoding}. Rename or retype it.", 1
    except ModuleNotFoundError as error:
        message, status = f"{error}. This command needs trinity-ops installed with its `cluster` extra.", 1
    invocation.fail(message, transient)
    os._exit(status)  # a normal exit would wait for threads that are stuck in requests
