"""The batch LD query: signed correlations among requested variants, from a Hail Table and a BlockMatrix."""

from sciduck_nb.formats import Format

_FUNCTIONS = (
    "status_codes",
    "preflight",
    "preflight_requests",
    "resolve_ht",
    "ht_partitions_for_locus",
    "bm_pairs",
    "bm_pairs_batch",
    "bm_pairs_batch_stats",
    "materialize",
)

FORMAT = Format(__name__, table_functions={f"hail_ld_{name}": f"functions:{name}" for name in _FUNCTIONS})
