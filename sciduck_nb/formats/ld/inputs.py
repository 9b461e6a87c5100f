"""Reads the arguments that hold rows: requests, and lists of resolved variants."""

from __future__ import annotations

import csv
import json
import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sciduck_nb import engine, formats
from sciduck_nb.errors import LimitError, SourceError, SqlError, listed
from sciduck_nb.formats import Call
from sciduck_nb.formats.ld.pairs import Locus
from sciduck_nb.formats.ld.requests import Request, parse_locus, preflight
from sciduck_nb.quoting import quote, quote_text
from sciduck_nb.storage import Location
from sciduck_nb.tables import Native

_LOOKS_LIKE_FILE = re.compile(r"[/\\*]|\.(parquet|pq|csv|tsv|txt|b?gz|zst)$", re.IGNORECASE)
MOST_TEXT_BYTES, MOST_IDS, LONGEST_HEADER = 256 << 20, 10_000_000, 1 << 16
_COMPRESSIONS = {".gz": "gzip", ".bgz": "gzip", ".zst": "zstd"}
_HEADER = re.compile(rb"^(?=.*locus[ ._-]id).*variant", re.IGNORECASE)
#: It goes on to suggest options of read_csv, which the caller cannot set.
_DUCKDB_ADVICE = re.compile("Possible (?:fixes|Solution)")
_NAME_PART = re.compile(r'"((?:[^"]|"")*)"|([^.]+)')
_ID_COLUMNS = ("variant_ids", "variant_id", "requested_variant_id", "variant")
_EXPECTED = "locus_id, locus, and either variant_ids (a list for each locus) or variant_id (a row for each variant)"


def request_files(call: Call, source: Any) -> list[Location]:
    """The files that an argument names, or none if it is a table."""
    if not isinstance(source, str) or not (_LOOKS_LIKE_FILE.search(source) or _is_file(call.access.locate(source))):
        return []
    files = [location for _, location in call.access.expand(source)]
    if len(files) == 1 and files[0].local_path and files[0].is_folder():
        # As Spark and Hail write Parquet.
        files = [files[0].child(name) for name in files[0].children() if name.endswith(".parquet")]
    if not files:
        raise SourceError(f"Cannot read the requests: no file matches {call.access.locate(source)}.")
    return files


def _is_file(location: Location) -> bool:
    return location.exists() and not location.is_folder()


def read_requests(call: Call, source: Any) -> list[Request]:
    files = request_files(call, source)
    if not files:
        label = f"the table {source}" if isinstance(source, str) else "the data frame"
        return _checked([(label, _read_table(call, source, "requests"))])
    return _checked([(str(file), _read_file(call, file)) for file in files])


def _read_table(call: Call, source: Any, what: str) -> pa.Table:
    if isinstance(source, str):
        name = ".".join(quote(quoted.replace('""', '"') or bare) for quoted, bare in _NAME_PART.findall(source))
        try:
            return call.query(f"FROM {name}")
        except (SqlError, duckdb.Error) as error:
            reason = str(error).partition("\n\nLINE")[0]
            raise SourceError(f"Cannot read the {what} {source!r} as a file, table or view. {reason}") from None
    if hasattr(source, "as_table"):  # An earlier result.
        return source.to_arrow()
    format = formats.for_object(source)
    table = format and format.load(format.open_object)(source, what, call.access)
    if not isinstance(table, Native):
        raise SqlError(
            f"{call.name} takes its {what} as a path, a table's name, a result or a data frame, not {source!r:.60}."
        )
    helper = engine.helper()
    handle = helper.mount(table.frame)
    return helper.arrow(f"FROM {quote(handle.name)}")


def _read_file(call: Call, file: Location) -> pa.Table:
    try:
        content, suffix = file.read(), os.path.splitext(file.name)[1].lower()
        if content[:4] == b"PAR1" or suffix in (".parquet", ".pq"):
            return _read_parquet(file, pq.ParquetFile(pa.BufferReader(content)))
        stream = pa.input_stream(pa.py_buffer(content), _COMPRESSIONS.get(suffix))
        if len(text := stream.read(MOST_TEXT_BYTES + 1)) > MOST_TEXT_BYTES:
            raise LimitError(f"The requests {file} are over {MOST_TEXT_BYTES >> 20} MiB of text. Split them.")
        if not text.strip():
            raise SourceError(f"The requests {file} are an empty file. They need {_EXPECTED}.")
        _check_count(file, text.count(b"\n") or text.count(b"\r"))
        return _read_text(call, text.decode(json.detect_encoding(text)).encode())
    except UnicodeError as error:
        raise SourceError(f"Cannot read the requests {file}: {error}. Save them as Parquet, or CSV in UTF-8.") from None
    except (OSError, pa.ArrowException, duckdb.Error, SqlError) as error:
        reason = (
            "there is no such file" if isinstance(error, FileNotFoundError) else _DUCKDB_ADVICE.split(str(error))[0]
        )
        raise SourceError(f"Cannot read the requests {file}: {reason.strip():.600}") from None


def _check_count(file: Location, count: int) -> None:
    if count > MOST_IDS:
        raise LimitError(f"The requests {file} hold over {MOST_IDS:,} rows or IDs. Split them.")


def _read_parquet(file: Location, parquet: pq.ParquetFile) -> pa.Table:
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    _check_count(file, sum(max(group.column(n).num_values for n in range(group.num_columns)) for group in groups))
    return parquet.read()


def _read_text(call: Call, text: bytes) -> pa.Table:
    """The header is the first line that names the columns. Cells stay text, so the label 007 is not the number 7."""
    lines = [line if line.strip() else b"" for line in text.splitlines()]
    skipped = next((number for number, line in enumerate(lines) if _HEADER.search(line)), 0)
    header = b"".join(lines[skipped : skipped + 1]).decode("utf-8", "replace")[:LONGEST_HEADER]
    delimiter = next((mark for mark in "\t,;| " if mark in header), ",")
    first_row = next(filter(None, lines[skipped + 1 :]), b"")[:LONGEST_HEADER].decode("utf-8", "replace")
    names, first = (
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) or [""] for line in (header, first_row)
    )
    if len(first) == len(names) + 1 and first[0].isdecimal():
        names.insert(0, "row number")  # R's write.table gives these no header.
    columns = ", ".join(f"c{number}: 'VARCHAR'" for number in range(len(names)))
    with tempfile.TemporaryDirectory() as folder:
        # Blank lines stand in for those up to the header, so that DuckDB's errors count lines as the user does.
        (copy := Path(folder, "requests")).write_bytes(b"\n".join([b"\n" * skipped, *lines[skipped + 1 :], b""]))
        rows = call.query(
            f"FROM read_csv({quote_text(str(copy))}, columns = {{{columns}}}, delim = {quote_text(delimiter)}, "
            """auto_detect = false, header = false, quote = '"', escape = '"')"""
        )
    trimmed = map(pc.utf8_trim_whitespace, rows.columns)
    cells = [pc.if_else(pc.equal(column, ""), None, column) for column in trimmed]
    filled = np.any([column.is_valid().to_numpy() for column in cells], axis=0)
    return pa.table(cells, names).filter(filled)


def _checked(tables: Sequence[tuple[str, pa.Table]]) -> list[Request]:
    loci: dict[str, str] = {}
    ids: dict[str, list[str]] = defaultdict(list)
    listed_whole: set[str] = set()
    for label, table in tables:
        names = [_column(label, table, *choices) for choices in (["locus_id"], ["locus"], _ID_COLUMNS)]
        may_list = _plain(names[2]) == "variant_ids"
        for number, row in enumerate(zip(*(table[name].to_pylist() for name in names), strict=True), 1):
            locus_id, locus, variants = row
            if None in row:
                name = names[row.index(None)]
                raise SourceError(f"Request row {number} of {label} has a NULL {name}. Fill it in, or drop the row.")
            locus_id, locus = _as_text(locus_id), _as_text(locus)
            if may_list and isinstance(variants, str) and ("," in variants or variants.startswith("[")):
                variants = re.split(r"""[\[\],'"]""", variants)
            whole = isinstance(variants, list)
            if whole and None in variants:
                raise SourceError(f"Request row {number} of {label} has a NULL inside {names[2]}. Remove it.")
            if locus_id in loci and (whole or locus_id in listed_whole or _differ(loci[locus_id], locus)):
                raise SourceError(
                    f"The locus_id {locus_id!r:.200} is repeated in {label}: it names {loci[locus_id]:.200}, and "
                    f"in row {number} {locus:.200}. Give each locus a unique locus_id."
                )
            loci[locus_id] = locus
            ids[locus_id] += map(_as_text, variants if whole else [variants])
            if whole:
                listed_whole.add(locus_id)
    return [preflight(locus_id, locus, ids[locus_id]) for locus_id, locus in loci.items()]


def _as_text(value: Any) -> str:
    """Some Parquet writers do not mark their strings as text."""
    return value.decode("utf-8", "backslashreplace") if isinstance(value, bytes) else str(value)


def _differ(first: str, second: str) -> bool:
    return first != second and parse_locus(first) != parse_locus(second)


def _plain(name: str) -> str:
    return re.sub(r"[\s.-]+", "_", name.strip().lstrip("#").strip().lower())


def _column(label: str, table: pa.Table, *choices: str) -> str:
    for choice in choices:
        if found := [name for name in table.column_names if _plain(name) == choice]:
            if len(found) > 1:
                raise SourceError(f"The requests in {label} have several {choice} columns: {listed(found)}. Keep one.")
            return found[0]
    raise SourceError(
        f"The requests in {label} have no column {choices[0]}, only: {listed(table.column_names):.500}. "
        f"They need {_EXPECTED}."
    )


def read_resolved(call: Call, resolved: Any, fields: tuple[str, ...]) -> list[Locus]:
    """The loci of a list of structs, or of a table, in `locus_id` order."""
    if resolved is not None and not isinstance(resolved, list | tuple):
        resolved = _read_table(call, resolved, "resolved variants").to_pylist()
    grouped: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for item in resolved or ():
        if item is None:
            continue
        values = item
        if isinstance(item, dict):
            by_name = {name.lower(): value for name, value in item.items()}
            values = [by_name[name] for name in fields if name in by_name]
        if not isinstance(values, list | tuple) or len(values) != len(fields):
            raise SqlError(f"{call.name} needs a list of structs with the fields {listed(fields)}, not {item!r:.200}.")
        *label, idx, order = values
        if idx is None:
            continue  # The status row of a variant that did not resolve.
        if None in label or order not in (1, -1) or not _is_int64(idx):
            raise SqlError(
                f"{call.name} cannot use {item!r:.200}. Each field needs a value: "
                "a whole number for idx, and 1 or -1 for allele_order."
            )
        grouped["".join(map(_as_text, label))].append((int(idx), int(order)))
    return [Locus.of(locus_id, grouped[locus_id]) for locus_id in sorted(grouped)]


def _is_int64(value: Any) -> bool:
    return (
        not isinstance(value, bool)
        and isinstance(value, int | float | Decimal)
        and -(2**63) <= value < 2**63
        and value % 1 == 0
    )
