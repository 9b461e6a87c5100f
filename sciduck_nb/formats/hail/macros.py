"""SQL functions for calls and dicts. A missing call gives NULL."""

from typing import Any

from sciduck_nb.storage import Access

_MACROS = {
    "hail_ploidy(gt)": "len(gt.alleles)::INTEGER",
    "hail_n_alt_alleles(gt)": """CASE len(gt.alleles)
        WHEN 2 THEN (gt.alleles[1] > 0)::INTEGER + (gt.alleles[2] > 0)::INTEGER
        WHEN 1 THEN (gt.alleles[1] > 0)::INTEGER WHEN 0 THEN 0 END""",
    "hail_is_non_ref(gt)": "hail_n_alt_alleles(gt) > 0",
    "hail_is_hom_ref(gt)": "len(gt.alleles) > 0 AND hail_n_alt_alleles(gt) = 0",
    "hail_is_het(gt)": "len(gt.alleles) = 2 AND gt.alleles[1] <> gt.alleles[2]",
    "hail_is_hom_var(gt)": "len(gt.alleles) > 0 AND gt.alleles[1] > 0 AND gt.alleles[1] = gt.alleles[-1]",
    "hail_zygosity(gt)": """CASE WHEN hail_is_het(gt) THEN 'het' WHEN hail_is_hom_var(gt) THEN 'hom_var'
        WHEN hail_is_hom_ref(gt) THEN 'hom_ref' END""",
    "hail_call_text(gt)": """CASE WHEN len(gt.alleles) = 0 THEN if(gt.phased, '|-', '-')
        WHEN len(gt.alleles) = 1 AND gt.phased THEN '|' || gt.alleles[1]
        WHEN len(gt.alleles) = 1 THEN gt.alleles[1]::VARCHAR
        ELSE gt.alleles[1] || if(gt.phased, '|', '/') || gt.alleles[2] END""",
    "hail_dict_get(dict, wanted)": """list_filter(
        hail_dict_pairs(dict, dict), lambda hail_entry: hail_entry.key IS NOT DISTINCT FROM wanted)[1].value""",
}


def install(connection: Any, access: Access) -> None:
    # The second argument only picks the overload: a typed one is cast, which would lose the values' type.
    connection.execute(
        "CREATE OR REPLACE TEMP MACRO hail_dict_pairs(dict, shape MAP(VARIANT, VARIANT)) AS map_entries(dict), "
        "(dict, shape) AS dict"
    )
    for signature, body in _MACROS.items():
        connection.execute(f"CREATE OR REPLACE TEMP MACRO {signature} AS {body}")
