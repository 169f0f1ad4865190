#!/usr/bin/env python3
"""Rewrite a vibeasr GGUF with the tensor type ids that audio.cpp uses. audiopy reads both numberings."""

import argparse
import signal
import sys
from pathlib import Path

from audiopy import AudiopyError
from audiopy_vibeasr.files import PRIVATE_TYPES, list_entries_to_renumber, open_model_file, renumber_type_ids


def print_tensors(path: Path) -> None:
    """Print the name, type, type id and shape of each tensor in `path`."""
    file = open_model_file(path)
    tensors = file.tensors(PRIVATE_TYPES)
    for entry in file.entries:
        print(f"{entry.name}\t{tensors[entry.name].type.name}\t{entry.type_id}\t{entry.shape}")


def check_type_ids(path: Path) -> int:
    """Report whether `path` needs renumbering, and return the exit status: 1 if it does, and 0 otherwise."""
    tensor_count = len(list_entries_to_renumber(open_model_file(path)))
    print(
        f"{path}: {tensor_count} tensors have Microsoft's type ids" if tensor_count else f"{path}: already renumbered"
    )
    return 1 if tensor_count else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", type=Path, required=True, help="the encoder's or the decoder's GGUF")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--list", action="store_true", help="print each tensor's name, type, type id and shape")
    action.add_argument("--check", action="store_true", help="exit with 1 if the file still needs renumbering")
    action.add_argument("--in-place", action="store_true", help="replace the input, once its copy is complete")
    action.add_argument("--output", type=Path, help="write the renumbered copy here")
    arguments = parser.parse_args()
    signal.signal(
        signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number)
    )  # so that the partial copy is removed

    try:
        if arguments.check:
            return check_type_ids(arguments.input)
        if arguments.list:
            print_tensors(arguments.input)
        else:
            destination = arguments.output or arguments.input
            destination.parent.mkdir(parents=True, exist_ok=True)
            renumber_type_ids(arguments.input, destination)
            print(f"wrote {destination}")
    except (AudiopyError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
