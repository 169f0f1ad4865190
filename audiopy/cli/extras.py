"""Errors that explain how to install a missing optional dependency."""

from collections.abc import Iterator
from contextlib import contextmanager

import click


def create_missing_extra_error(module: str, extra: str) -> click.ClickException:
    """Return an error that says to install `extra`, which provides `module`."""
    return click.ClickException(f"{module} is missing: in the checkout, run pip install '.[{extra}]'")


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a `ModuleNotFoundError` in the block to an error that says to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise create_missing_extra_error(str(error.name), extra) from error
