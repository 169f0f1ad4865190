"""The command line. Results go to stdout, and messages to stderr."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from audiopy.cli.output import configure_streams, print_message
from audiopy.cli.root import run_audiopy
from audiopy.cli.signals import interrupt_on_termination
from audiopy.errors import AudiopyError


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command line on `arguments`, by default those of the process, and exit."""
    # numpy's BLAS is never used, and its idle threads would spin on the cores that inference needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and loading allocate many objects but no cycles, and process exit frees them, so collect rarely.
    gc.set_threshold(250_000)
    atexit.register(gc.freeze)
    configure_streams()
    interrupt_on_termination()
    try:
        run_audiopy.main(arguments, "audiopy", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _exit_with_error(" ".join(error.format_message().splitlines()), error.exit_code)
    except (AudiopyError, OSError) as error:
        _exit_with_error(str(error), 1)
    except MemoryError:
        _exit_with_error("out of memory", 1)
    except click.Abort:
        _exit_with_error("interrupted", 130)
    sys.exit(0)


def _exit_with_error(message: str, exit_status: int) -> NoReturn:
    print_message(f"error: {message}")
    sys.exit(exit_status)
