"""Model dates as ISO text, wherever DuckDB would write their struct: in JSON, lists, SUMMARIZE, COPY and INSERT."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from sciduck_nb.engine import Signature
from sciduck_nb.errors import SqlError
from sciduck_nb.formats.calendars import dates
from sciduck_nb.quoting import quote, quote_text
from sciduck_nb.sql import calendar_functions as functions
from sciduck_nb.sql import tree
from sciduck_nb.sql.calendar_formulas import calendar_named
from sciduck_nb.sql.render import Prober
from sciduck_nb.sql.tokens import Token, between_commas, tokenize
from sciduck_nb.sql.tree import Node, Param
from sciduck_nb.tables import distinct_names, fold_case

_QUERY = "sciduck_query"


def readable(calendars: Iterable[str], text: str = "x", as_json: bool = False) -> str:
    """SQL for `text` with each model date in it spelled out. Working on the text reaches dates at any depth."""
    for calendar in map(calendar_named, calendars):
        tag = dates.tag(calendar.name)
        opening, mark = (f'{{"{tag}":', "'\"'") if as_json else (f"{{'{tag}': ", "''")
        date = "TRY_CAST(split_part(piece, '}', 1) AS BIGINT)"
        written = f"list_transform([{calendar.date(date)}], lambda day: {functions.iso(calendar, 'day')})[1]"
        rest = "substr(piece, strpos(piece, '}') + 1)"
        piece = f"CASE WHEN place = 1 THEN piece ELSE concat({mark}, {written}, {mark}, {rest}) END"
        pieces = f"list_transform(string_split({text}, {quote_text(opening)}), lambda piece, place: {piece})"
        text = f"list_aggregate({pieces}, 'string_agg', '')"
    return f"({text})::JSON" if as_json else text


def summary(ref: Node, calendars: Sequence[str]) -> Node:
    """In place of a SUMMARIZE."""
    ends = ", ".join(f"{readable(calendars, end)} AS {end}" for end in ("min", "max"))
    rows = tree.subquery(tree.star(ref), "summary")
    return tree.subquery(tree.query(f"SELECT * REPLACE ({ends}) FROM summary", summary=rows), "summary")


def copy_as_text(pieces: list[str | Param | Node], prober: Prober) -> None:
    """Edits the query of a COPY to CSV or JSON. Formats that have types keep the struct, and so the calendar."""
    outline = "".join(piece if isinstance(piece, str) else _stand_in(piece) for piece in pieces)
    words = [token.value.lower() for token in tokenize(outline) if token.text not in ("(", ")")]
    if words[:3] != ["copy", _QUERY, "to"]:
        return
    format = words[words.index("format") + 1] if "format" in words[:-1] else None
    is_text = format in ("csv", "json") if format else not any(word.endswith("parquet") for word in words)
    place, query = next((number, piece) for number, piece in enumerate(pieces) if isinstance(piece, dict))
    found = prober.bind(query) if is_text else None
    if found is None or not any(map(dates.calendars_within, found.types)):
        return
    pieces[place] = _spelled_out(query, found, ["VARCHAR" if dates.calendar_of(t) else "JSON" for t in found.types])


def insert_as_text(pieces: list[str | Param | Node], prober: Prober) -> None:
    """Edits the query of an INSERT, where it gives model dates to columns of text."""
    for place, (before, query) in enumerate(pairwise(pieces), 1):
        if not (isinstance(before, str) and isinstance(query, dict) and (head := _insert_head(before))):
            continue
        found = prober.bind(query)
        if found is None or not dates.calendars_within(found.types):
            continue
        table, listed, by_name = head
        target = tree.try_parse(
            f"SELECT {', '.join(map(quote, found.names if by_name else listed)) or '*'} FROM {table}"
        )
        wanted = prober.bind(target) if target else None
        if wanted and len(wanted.types) == len(found.types):
            pieces[place] = _spelled_out(query, found, list(map(str, wanted.types)))


def _insert_head(text: str) -> tuple[str, list[str], bool] | None:
    """Of `INSERT INTO table (columns) BY NAME`: the table, the columns, and whether they are matched by name."""
    tokens = tokenize(text)
    words = [token.word for token in tokens]
    if "insert" not in words or "into" not in words or "values" in words:
        return None
    first = last = words.index("into") + 1
    while words[last + 1 : last + 2] == ["."]:
        last += 2
    listed = [token.value for token in tokens[last:] if token.depth > tokens[first].depth and token.is_name]
    return "".join(token.text for token in tokens[first : last + 1]), listed, ("by", "name") in pairwise(words)


def _spelled_out(query: Node, found: Signature, targets: Sequence[str]) -> Node:
    """With the dates of each column as text, if its target type is text, a list of text, or JSON."""
    names, items = distinct_names(found.names), []
    for name, type, target in zip(names, found.types, targets, strict=True):
        item, calendars = quote(name), dates.calendars_within(type)
        if target == "JSON" and calendars:
            item = readable(calendars, f"to_json({item})", as_json=True)
        elif target == "VARCHAR" and (calendar := dates.calendar_of(type)):
            item = functions.iso(calendar_named(calendar), item)
        elif target.startswith("VARCHAR") and calendars:
            item = readable(calendars, f"{item}::VARCHAR")
        items.append(tree.named(tree.expression(item), name))
    return tree.select(items, tree.subquery(query, "copied", names))


def _stand_in(piece: Param | Node) -> str:
    return quote_text(str(piece.value)) if isinstance(piece, Param) else _QUERY


def is_rewritten(query: Node) -> bool:
    """Whether a resolved query does something with model dates that DuckDB alone would not."""
    return bool(dates.calendars_within(query))


def check_casts(tokens: Sequence[Token], prober: Prober) -> None:
    """For the tokens of an UPDATE or DELETE outside its queries. No rewrite reaches these, so a cast gives a struct."""
    words = [token.word for token in tokens]
    verb = next((n for n, token in enumerate(tokens) if token.word in ("update", "delete") and not token.depth), None)
    if verb is None or words[0] not in ("update", "delete", "with") or not (cast := list(_made_text(tokens))):
        return
    first = last = verb + (1 if words[verb] == "update" else 2)
    while words[last + 1] == ".":
        last += 2
    query = tree.try_parse("FROM " + "".join(token.text for token in tokens[first : last + 1]))
    columns = (prober.columns(query["from_table"]) if query else None) or {}
    if found := [name for name in cast if dates.calendars_within(columns.get(fold_case(name)))]:
        raise SqlError(
            f"{words[verb].upper()} cannot cast the model date {found[0]}. "
            f"Do that in a query, as in WHERE {found[0]} IN (SELECT {found[0]} FROM ... WHERE ...)."
        )


def _made_text(tokens: Sequence[Token]) -> Iterator[str]:
    """The names that are cast, or joined into text."""
    for number, token in enumerate(tokens[1:-1], 1):
        if token.word in ("::", "||") or (token.word == "as" and token.depth):
            yield tokens[number - 1].value
        if token.word == "||":
            yield tokens[number + 1].value
        if token.word == "(" and tokens[number - 1].word in ("concat", "concat_ws", "format", "printf", "to_json"):
            yield from (item[-1].value for item in between_commas(tokens, number))
