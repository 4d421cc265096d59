"""The `trinity-ops` command. Each subcommand imports its stage only when called, so that the rest start fast."""

import os
import signal
import sys
from pathlib import Path

import click

from trinity_ops.cli import embedded, stages
from trinity_ops.cli.invocation import invocation
from trinity_ops.errors import OpsError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="trinity-ops")
# The operators pass these three.
@click.option("--job-id", hidden=True)
@click.option("--run-dir", hidden=True, type=Path)
@click.option("--time-limit", hidden=True, type=click.FloatRange(min=0, min_open=True))
@click.pass_context
def cli(context: click.Context, job_id: str | None, run_dir: Path | None, time_limit: float | None) -> None:
    """Train, merge, serve, evaluate and publish Trinity-RFT benchmarks."""
    invocation.begin(str(context.invoked_subcommand), job_id, run_dir, time_limit)


for _command in (*embedded.COMMANDS, *stages.COMMANDS):
    cli.add_command(_command)


def main() -> None:
    # These unwind, as Ctrl-C does, which stops what we started. A script's `&` would leave SIGINT ignored.
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    for number in (signal.SIGINT, signal.SIGTERM, *(() if under_nohup else (signal.SIGHUP,))):
        signal.signal(number, signal.default_int_handler)
    try:
        sys.exit(cli.main(prog_name="trinity-ops", standalone_mode=False))
    except click.Abort:
        message, status = "Interrupted.", 130
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        message, status = error.format_message(), error.exit_code
    except (OpsError, OSError) as error:
        message, status = str(error), 1
    except ModuleNotFoundError as error:
        message, status = f"{error}. This command needs trinity-ops installed with its `cluster` extra.", 1
    invocation.fail(message)
    os._exit(status)  # a normal exit would wait for threads that are stuck in requests
