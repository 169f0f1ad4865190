"""Prints Markdown tables, and counts the missed targets."""

import compileall
from collections.abc import Callable, Iterable

from audiopy.backend import get_cpu_count
from machine import get_cpu_name
from workspace import ROOT


class Report:
    """Each `check_` method returns a table cell, which is marked if the value misses its target."""

    def __init__(self) -> None:
        self.missed_count = 0

    def run_sections[B](self, benchmark: B, sections: Iterable[Callable[[B], None]]) -> int:
        """Call each of `sections` on `benchmark`, and return the exit status."""
        # pip compiles an installed package. A checkout may have no bytecode, and PYTHONDONTWRITEBYTECODE may be set.
        for directory in ("audiopy", "families"):
            compileall.compile_dir(ROOT / directory, quiet=1)
        print(f"CPU: {get_cpu_name()}; {get_cpu_count()} cores")
        for run_section in sections:
            run_section(benchmark)
        print(f"\n{self.missed_count} targets missed")
        return 1 if self.missed_count else 0

    def print_header(self, title: str, *columns: str) -> None:
        print(f"\n### {title}\n")
        self.print_row(*columns)
        print("|" + "---|" * len(columns), flush=True)

    def print_row(self, *cells: object) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)

    def check_at_most(self, value: float, target: float, unit: str = "x") -> str:
        return self._record_check(f"{value:.2f}{unit}", value <= target, f"at most {target:g}{unit}")

    def check_at_least(self, value: float, target: float, unit: str = "x") -> str:
        return self._record_check(f"{value:.1f}{unit}", value >= target, f"at least {target:g}{unit}")

    def check_zero(self, value: int) -> str:
        return self._record_check(str(value), value == 0, "none")

    def _record_check(self, cell: str, is_met: bool, target: str) -> str:
        self.missed_count += not is_met
        return cell if is_met else f"{cell} MISSED ({target})"
