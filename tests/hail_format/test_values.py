"""Every store gives the values that Hail reads from it."""

import pytest

from sciduck_nb.formats.hail import decode, entries, partition, stream, table
from tests.conftest import SHARED_DATA
from tests.hail_format.expected import HAIL, check_store

STORES = [
    store
    for folder in (HAIL, SHARED_DATA / "hail", SHARED_DATA / "hail" / "old")
    for store in sorted(folder.glob("*"))
    if store.suffix in (".ht", ".mt", ".vds")
]


def name_of(store):
    return "/".join(store.parts[-3:])


@pytest.mark.parametrize("store", STORES, ids=name_of)
def test_values(con, store):
    check_store(con, store)


@pytest.mark.parametrize("store", [s for s in STORES if s.parent == HAIL or "v1" in s.name], ids=name_of)
def test_values_in_small_tasks_and_batches(con, store, monkeypatch):
    monkeypatch.setattr(table, "TASK_BYTES", 20_000 if "loci" in store.name else 1500)
    monkeypatch.setattr(stream, "WINDOW_BYTES", 300)
    monkeypatch.setattr(stream, "READ_BYTES", 1)
    monkeypatch.setattr(decode, "BATCH_BYTES", 5000)
    monkeypatch.setattr(partition, "PIECE_BYTES", 1)
    monkeypatch.setattr(entries, "BATCH_CELLS", 100)
    check_store(con, store)
