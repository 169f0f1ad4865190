#!/usr/bin/env python3
"""Check that plugins, specs, download packages and the README's table of models agree. Exits with 1 on drift."""

import argparse
import re
import sys
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from fnmatch import fnmatch
from importlib import import_module
from itertools import product
from pathlib import Path

from audiopy import Registry, SpecError
from audiopy.registry import ModelSpec, read_spec

_TABLE_ROW = re.compile(
    r"^\| `(?P<id>[^`]+)` \| `(?P<family>[^`]+)` \| (?P<tasks>[^|]+) \| `(?P<repository>[^`]+)` \|", re.M
)


def load_plugin_specs(root: Path) -> dict[str, ModelSpec]:
    """Return the specs of the plugins that pyproject.toml in `root` declares, ignoring other installed plugins."""
    project = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    modules = [import_module(name) for name in project["entry-points"]["audiopy"].values()]
    return Registry(family for module in modules for family in module.audiopy_families()).specs


def find_mismatches(plugins: Mapping[str, ModelSpec], specs: Mapping[str, ModelSpec], readme: str) -> Iterator[str]:
    """Yield a message for each inconsistency among `plugins`, the `specs` on disk and the text `readme`."""
    for name in sorted(plugins.keys() - specs.keys()):
        yield f"the plugin {name} has no model_specs/{name}.yaml"
    for name, spec in specs.items():
        if spec.family != name:
            yield f"model_specs/{name}.yaml declares the family {spec.family}"
        elif name not in plugins:
            yield f"model_specs/{name}.yaml has no plugin"
        elif plugins[name] != spec:
            yield f"the plugin {name} ships a spec that differs from model_specs/{name}.yaml"
        for task in spec.tasks if spec.packages else ():
            if (
                sum(package.default and task in spec.for_variant(package.variant).tasks for package in spec.packages)
                != 1
            ):
                yield f"{name} needs exactly one default package for {task}"
        sources = [source for package in spec.packages for source in package.sources]
        for source in (*sources, *(optional.otherwise for optional in spec.optional_files.values())):
            if not re.fullmatch(r"[0-9a-f]{40}", source.revision):
                yield f"{source.repository} is not pinned to a commit: its revision is {source.revision}"
        for package, role in product(spec.packages, spec.files):
            files = [file for source in package.sources for file in source.files]
            if not any(fnmatch(file, pattern) for file in files for pattern in spec.get_file_names(role)):
                yield f"the package {package.id} does not download {' or '.join(spec.get_file_names(role))}"

    packages = [(package, spec) for spec in specs.values() for package in spec.packages]
    for package_id, use_count in Counter(package.id for package, _ in packages).items():
        if use_count > 1:
            yield f"the package id {package_id} is used {use_count} times"
    declared = {
        (package.id, spec.family, ", ".join(spec.for_variant(package.variant).tasks), package.repository)
        for package, spec in packages
    }
    documented = set(_TABLE_ROW.findall(readme))
    for row in sorted(declared - documented):
        yield f"the README's table of models lacks: {' | '.join(row)}"
    for row in sorted(documented - declared):
        yield f"no spec declares the README's row: {' | '.join(row)}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, default=Path(__file__).parent.parent, help="the checkout to check")
    root = parser.parse_args().root
    try:
        specs = {path.stem: read_spec(path) for path in sorted((root / "model_specs").glob("*.yaml"))}
        problems = list(
            find_mismatches(load_plugin_specs(root), specs, (root / "README.md").read_text(encoding="utf-8"))
        )
    except (SpecError, ImportError) as error:
        problems = [str(error)]
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    for problem in problems:
        print(f"drift: {problem}", file=sys.stderr)
    if not problems:
        print(f"ok: plugins, specs, packages and the README agree on {', '.join(specs)}")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
