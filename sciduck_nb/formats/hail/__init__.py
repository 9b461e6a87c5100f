"""Hail's Table, MatrixTable and VDS, read without a JVM."""

from sciduck_nb.formats import Format

FORMAT = Format(
    __name__,
    suffixes=(".ht", ".mt", ".vds", ".mt/rows", ".mt/cols", ".vds/reference_data", ".vds/variant_data"),
    open_path="store:open_path",
    recognises="store:recognises",
    table_functions={
        "hail_scan_table": "store:scan_table",
        "hail_scan_matrixtable": "store:scan_matrixtable",
        "hail_globals": "store:scan_globals",
    },
    scalar_functions=(
        "hail_call_text",
        "hail_dict_get",
        "hail_is_het",
        "hail_is_hom_ref",
        "hail_is_hom_var",
        "hail_is_non_ref",
        "hail_n_alt_alleles",
        "hail_ploidy",
        "hail_zygosity",
    ),
    install="macros:install",
)
