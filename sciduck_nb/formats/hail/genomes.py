"""The order of each reference genome's contigs."""

from __future__ import annotations

import functools
import gzip
import json
from collections.abc import Callable
from importlib import resources

from sciduck_nb.formats.hail.metadata import interpreting, plain_name, read_json
from sciduck_nb.storage import Location


@functools.cache
def _built_in() -> dict[str, tuple[str, ...]]:
    """Taken from Hail (MIT licence, copyright the Hail Authors) by fixtures/hail/make.py."""
    content = resources.files(__package__).joinpath("genomes.json.gz").read_bytes()
    return {name: tuple(contigs) for name, contigs in json.loads(gzip.decompress(content))["contigs"].items()}


def contigs_of(genome: str, locate_references: Callable[[], Location]) -> tuple[str, ...] | None:
    """None for a custom genome that the store does not hold."""
    if genome in _built_in():
        return _built_in()[genome]
    references = locate_references()
    with interpreting(references):
        file = references.child(plain_name(f"{genome}.json.gz"))
        return tuple(str(contig["name"]) for contig in read_json(file)["contigs"]) if file.exists() else None
