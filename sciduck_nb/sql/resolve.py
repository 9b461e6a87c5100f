"""Gives a query its meaning: binds sources, inlines definitions, and exposes hidden columns."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from sciduck_nb import formats
from sciduck_nb.errors import LimitError, SourceError, SqlError
from sciduck_nb.quoting import quote
from sciduck_nb.scan.streams import Scan
from sciduck_nb.sql import calls, long_lists, rewrites, tree
from sciduck_nb.sql.context import Catalog, Inlinable, Inputs, Names
from sciduck_nb.sql.definitions import MARKER, Definition, View, builtins
from sciduck_nb.sql.qualified import drop_schemas, path_of
from sciduck_nb.sql.render import Ctes, Prober
from sciduck_nb.sql.scope import Outputs, Relation, Scope, join_nodes, leaf_slots, outputs_of
from sciduck_nb.sql.sources import Source, Sources
from sciduck_nb.sql.tokens import names_in
from sciduck_nb.sql.tree import Binding, Node, Ref
from sciduck_nb.sql.usage import Usage, expose_hidden
from sciduck_nb.storage import redact
from sciduck_nb.tables import Collection, Grid, fold_case

DEEPEST_DEFINITION = 64


@dataclass(frozen=True)
class Level:
    """What encloses a query."""

    ctes: Ctes = ()
    #: The CTE names it can use, with their columns.
    visible: dict[str, Outputs] = field(default_factory=dict)
    scope: Scope | None = None


class Resolver:
    def __init__(self, catalog: Catalog, names: Names, prober: Prober, run_query: Callable[[str], Any]) -> None:
        self.catalog, self.names, self.prober, self.run_query = catalog, names, prober, run_query
        self.definitions = catalog.definitions
        self.sources = Sources(catalog, names)
        self.inputs = Inputs()
        #: The table that each bare name was taken to mean, and any that a view has fixed.
        self.choices: list[str] = []
        self._fixed: list[str] = []
        self._home: View | None = None
        self._depth = 0

    def query(self, node: Node, level: Level, extra_names: Iterable[str] = ()) -> Outputs:
        """Resolve a query in place."""
        for entry in node["cte_map"]["map"]:
            outputs = self.query(entry["value"]["query_node"], level)
            outputs = {} if entry["value"]["aliases"] else outputs
            level = Level((*level.ctes, entry), {**level.visible, fold_case(entry["key"]): outputs}, level.scope)
        if node["type"] == "SELECT_NODE":
            return self._select(node, level, extra_names)
        if node["type"] == "RECURSIVE_CTE_NODE":
            self.query(node["left"], level)
            # A probe of the recursive branch must not find another table of that name, so it gets one that fails.
            unbindable = tree.query("SELECT sciduck_recursive")
            entry = {"key": node["cte_name"], "value": {"aliases": [], "query_node": unbindable}}
            visible = {**level.visible, fold_case(node["cte_name"]): {}}
            self.query(node["right"], Level((*level.ctes, entry), visible, level.scope))
            return {}
        first, *rest = [self.query(child, level) for child in node.get("children", ())] or [{}]
        rewrites.combination(node, scope := self._scope(tree.select([]), level))
        self._expressions(node["modifiers"], scope, level)
        return {name: origin for name, origin in first.items() if all(_alike(origin, o.get(name)) for o in rest)}

    def _scope(self, node: Node, level: Level) -> Scope:
        return Scope(node, self.prober, self.definitions, level.ctes, level.scope)

    def _select(self, node: Node, level: Level, extra_names: Iterable[str]) -> Outputs:
        drop_schemas(node, self.sources)
        before = [(item, tree.clone(item)) for item in node["select_list"] if not item.get("alias")]
        usage, scope = Usage(node, extra_names), self._scope(node, level)
        inside = replace(level, scope=scope)
        for holder, slot in leaf_slots(node, "from_table"):
            holder[slot], outputs = self._ref(holder[slot], usage, inside)
            renamed = getattr(holder[slot], "column_aliases", None) or _get(holder[slot], "column_name_alias")
            scope.relations.append(Relation(holder, slot, {} if renamed else outputs))
        expose_hidden(scope, usage)
        for join in join_nodes(node["from_table"]):
            self._expressions([join.get("condition")], scope, inside)
        # The select list goes first, since the other clauses may use its aliases.
        self._expressions({"select_list": node["select_list"], **node}, scope, inside)
        rewrites.select(scope)
        for item, original in before:
            starred = any(part["class"] == "STAR" for part in tree.parts(original))
            if not starred and (item != original or _needs_name(item, scope)):
                item["alias"] = tree.output_name(original) or redact(tree.expression_sql(original))
        return scope.outputs()

    def _expressions(self, holder: Any, scope: Scope, level: Level) -> None:
        for expression in tree.children(holder):
            if expression.pop("resolved", False):
                continue
            long_lists.shorten(expression, scope, self.names)
            self._expressions(expression, scope, level)
            if expression["class"] == "PARAMETER":
                expression["identifier"] = self.names.param(expression["identifier"])
            elif expression["class"] == "SUBQUERY":
                self.query(expression["subquery"]["node"], level)
            elif expression["class"] == "FUNCTION" and (macro := self._macro(expression)):
                body = self._expand(macro, expression, level)[0]
                tree.overwrite(expression, body["select_list"][0])
                continue
            elif expression["class"] == "FUNCTION" and formats.table_function(fold_case(expression["function_name"])):
                calls.bind_signed_urls(expression)
            rewrites.expression(expression, scope)

    def _macro(self, function: Node) -> Definition | None:
        name = fold_case(function["function_name"])
        if function.get("is_operator"):
            return None
        self.inputs.names.add(name)
        if name not in builtins():
            self.catalog.install_functions(self.definitions.reached({name}))
        return self.definitions.macro(name)

    def _ref(self, ref: Node, usage: Usage, level: Level) -> tuple[Ref, Outputs]:
        kind = ref["type"]
        if kind == "BASE_TABLE" and len(path := path_of(ref)) == 1 and fold_case(path[0]) in level.visible:
            return ref, level.visible[fold_case(path[0])]
        if kind in ("BASE_TABLE", "TABLE_FUNCTION"):
            found, outputs = (self._named if kind == "BASE_TABLE" else self._called)(ref, usage, level)
            rewrites.table(found, self._scope(tree.select([]), level))
            return found, outputs
        if kind == "SUBQUERY":
            return ref, self.query(ref["subquery"]["node"], level)
        if kind == "SHOW_REF" and ref.get("query"):
            self.query(ref["query"], level)
        elif kind == "PIVOT":
            inner = tree.star(ref["source"])
            own = {key: value for key, value in ref.items() if key != "source"}
            named = [
                *ref.get("groups", ()),
                *(part["column_names"][-1] for part in tree.walk(own) if "column_names" in part),
            ]
            self.query(inner, level, map(fold_case, named) if ref.get("groups") else ())
            ref["source"] = inner["from_table"]
        if kind in ("PIVOT", "EXPRESSION_LIST"):
            own = {key: value for key, value in ref.items() if key != "source"}
            self._expressions(own, self._scope(tree.select([]), level), level)
        return ref, {}

    def _named(self, ref: Node, usage: Usage, level: Level) -> tuple[Ref, Outputs]:
        path = self.sources.without_main(path_of(ref))
        if self._home is not None and len(path) < 3:
            place = [self._home.database, *(path[:-1] or [self._home.schema]), path[-1]]
            if self.catalog.engine.kind_of(place) != "none":
                ref["catalog_name"], ref["schema_name"], _ = path = place
        if opener := self.sources.opener(path):
            alias = ref["alias"] or (path[-1] if len(path) > 1 else _default_alias(path[0]))
            return self._bind(_member(opener(), path), ref, alias, ".".join(path), usage, level)
        self.inputs.names.add(fold_case(path[-1]))
        kind = self.catalog.engine.kind_of(path)
        self.inputs.uses_catalog |= kind != "none"
        if kind == "none":
            self._watch_file(path[-1])
        elif kind == "view":
            return self._view(ref, path, level)
        return ref, {}

    def _view(self, ref: Node, path: list[str], level: Level) -> tuple[Ref, Outputs]:
        found = self.definitions.view(path)
        if found is None:
            self.inputs.volatile = True  # One of DuckDB's own, which shows the catalog as it is now.
            return ref, {}
        view, bodies = found
        if not any(MARKER in body for body in bodies):
            self.inputs.names.update(*map(names_in, bodies))
            self.catalog.install_functions(self.inputs.names)
            self.inputs.volatile |= any(map(self.definitions.is_volatile_sql, bodies))
            return ref, {}
        definition = Definition.found_in(view.body) or Definition(view.body, self.names.directory)
        node = tree.parse(definition.sql)
        outputs = self._inside(definition, view).query(node, Level(level.ctes))
        if view.column_aliases:
            node, outputs = tree.star(tree.subquery(node, view.name, view.column_aliases)), {}
        return _in_place_of(ref, node, view.name), outputs

    def _called(self, ref: Node, usage: Usage, level: Level) -> tuple[Ref, Outputs]:
        function = ref["function"]
        name = fold_case(function["function_name"])
        self._expressions(function, self._scope(tree.select([]), level), level)
        if implementation := formats.table_function(name):
            for argument in function["arguments"] if formats.takes_tables(name) else ():
                if not argument.get("name") and argument["expression"]["class"] != "COMPARISON":
                    argument["expression"] = tree.parameter(self._table_argument(argument["expression"], level))
            _check_not_lateral(function, level.scope)
            call = self._call(function, level)
            with formats.opening(f"the source of {name}"):
                source = implementation(call)
            if ref.get("with_ordinality") == "WITH_ORDINALITY":
                raise SqlError(f"{name} does not support WITH ORDINALITY. Use row_number() OVER ().")
            return self._bind(source, ref, ref["alias"] or name, name, usage, level)
        if macro := self._macro(function):
            node, outputs = self._expand(macro, function, level)
            return _in_place_of(ref, node, name), outputs
        texts = [part["literal"]["text"] for part in tree.parts(function) if _is_text(part)]
        if name == "query_table" and len(texts) == len(list(tree.parts(function))) - 1 == 1:
            target = (tree.try_parse(f"FROM {texts[0]}") or {}).get("from_table", {})
            if target.get("type") == "BASE_TABLE":
                kept = {key: ref[key] for key in ("alias", "sample", "column_name_alias")}
                return self._ref({**target, **kept}, usage, level)
        if name == "query" and len(texts) == len(function["arguments"]) == len(list(tree.parts(function))) - 1:
            inner = tree.try_parse(texts[0])
            if inner is not None and self.may_use_sources(inner):
                return _in_place_of(ref, inner, name), self.query(inner, level)
        for text in texts:
            self._watch_file(text)
        self.inputs.volatile |= name.startswith(("duckdb_", "pragma_")) or name in ("glob", "query", "query_table")
        return ref, {}

    def _call(self, function: Node, level: Level) -> formats.Call:
        def rows_of(sql: str) -> Any:
            """Only a probe can see the enclosing CTEs, and only a statement of its own is optimised."""
            node = tree.parse(sql)
            if not any(fold_case(part.get("table_name", "")) in level.visible for part in tree.walk(node)):
                return self.run_query(sql)
            self.query(node, level)
            return self.prober.arrow(node, level.ctes)

        return calls.evaluate(function, self.prober, level.ctes, self.sources.access, rows_of)

    def _table_argument(self, value: Node, level: Level) -> Any:
        """A grid as it is, and any other table as its rows."""
        if value["class"] == "SUBQUERY":
            return self.prober.arrow(value["subquery"]["node"], level.ctes)
        if value["class"] == "FUNCTION" and (read := formats.table_function(fold_case(value["function_name"]))):
            with formats.opening(f"the source of {value['function_name']}"):
                table = read(self._call(value, level))
            if isinstance(table, Grid | Collection):
                return table
        given = value["identifier"].value if value["class"] == "PARAMETER" else value.get("literal", {}).get("text")
        if given is not None and not isinstance(given, str):
            return given
        if not (path := value.get("column_names") or [given])[0]:
            raise SqlError("Expected a table here: a name, a path or a subquery.")
        opener = None if fold_case(path[0]) in level.visible else self.sources.opener(path)
        if opener and isinstance(source := _member(opener(), path), Grid | Collection):
            return source
        self.query(node := tree.parse("FROM " + ".".join(map(quote, path))), level)
        return self.prober.arrow(node, level.ctes)

    def _bind(
        self, source: Source, ref: Node, alias: str, label: str, usage: Usage, level: Level
    ) -> tuple[Ref, Outputs]:
        if isinstance(source, Inlinable):
            node, outputs, inputs = source.as_table(self.catalog, {fold_case(entry["key"]) for entry in level.ctes})
            self.inputs.absorb(inputs)
            return _in_place_of(ref, node, alias), outputs
        if isinstance(source, Collection):
            with formats.opening(source.label):
                choice = self._fixed.pop(0) if self._fixed else source.choose(usage.of(alias), usage.has_star(alias))
                self.choices.append(choice)
                source = source.bare(choice)
        self.inputs.watch(source.label, source.stamp)
        self.inputs.runs_once |= source.runs_once
        if source.note and source.note not in self.inputs.notes:
            self.inputs.notes.append(source.note)
        rewrites.prepare(source, self.catalog)
        binding = Binding(Scan(source), alias, redact(label), ref.get("column_name_alias", []), ref.get("sample"))
        binding.named = None if binding.column_aliases else usage.only(alias)
        return binding, outputs_of(source)

    def _watch_file(self, text: str) -> None:
        if "://" not in text and 0 < len(text) < 4096:
            location = self.sources.access.locate(text)
            if location.stamp() is not None:
                self.inputs.watch(text, location.stamp)

    def _expand(self, macro: Definition, function: Node, level: Level) -> tuple[Node, Outputs]:
        node = calls.macro_body(macro, function)
        return node, self._inside(macro, None).query(node, Level(level.ctes, scope=level.scope))

    def _inside(self, definition: Definition, home: View | None) -> Resolver:
        """A resolver that sees what the view or macro saw when it was defined."""
        if self._depth >= DEEPEST_DEFINITION:
            raise LimitError(f"Views and macros nest more than {DEEPEST_DEFINITION} deep. Does one refer to itself?")
        pinned = self.definitions.pins.get(definition.pin or "", self.names)
        names = Names(pinned.tables, None, pinned.namespace, definition.directory)
        inner = Resolver(self.catalog, names, self.prober, self.run_query)
        inner.inputs, inner._depth, inner._home = self.inputs, self._depth + 1, home
        inner._fixed = list(definition.choices or ())
        return inner

    def may_use_sources(self, node: Node) -> bool:
        """Whether a query names a source, judged without opening any."""
        for part in tree.walk(node):
            if part.get("type") == "BASE_TABLE":
                if self.sources.opener(self.sources.without_main(path_of(part))) or self.sources.view(path_of(part)):
                    return True
            elif part.get("class") == "FUNCTION" and (
                formats.table_function(fold_case(part["function_name"])) or self._macro(part)
            ):
                return True
        return False


def _check_not_lateral(function: Node, scope: Scope | None) -> None:
    """Otherwise the name of another table's column would be taken for a path."""
    names = [value["column_names"] for value in tree.arguments_of(function) if value["class"] == "COLUMN_REF"]
    if scope is None or not names:
        return
    for relation in scope.relations:
        columns = scope.prober.columns(relation.ref, scope.ctes) or {}
        if used := [name for name in names if fold_case(name[-1]) in columns]:
            raise SqlError(
                f"The arguments of {function['function_name']} must be constants, and {'.'.join(used[0])} is a column. "
                "Pass a list or a pattern instead."
            )


def _member(source: Source, path: list[str]) -> Source:
    """What the rest of a dotted name picks from a source."""
    if len(path) == 1:
        return source
    if not isinstance(source, Collection):
        raise SourceError(f"{path[0]} is a single table. Write {path[0]} for {'.'.join(path)}.")
    with formats.opening(source.label):
        return source.table("/".join(path[1:]))


def _in_place_of(ref: Node, node: Node, name: str) -> Node:
    return tree.subquery(node, ref["alias"] or name, ref.get("column_name_alias"), ref.get("sample"))


def _default_alias(name: str) -> str:
    """A path is known by its base name, as DuckDB does for files."""
    return name.partition("?")[0].rstrip("/").rpartition("/")[2].partition(".")[0] or "source"


def _get(ref: Ref, key: str) -> Any:
    return ref.get(key) if isinstance(ref, dict) else None


def _is_text(expression: Node) -> bool:
    return expression.get("literal", {}).get("kind") == "STRING"


def _needs_name(item: Node, scope: Scope) -> bool:
    """`to_xarray` finds dimensions and units by name, so a computed column with either needs its name spelled out."""
    if item["class"] in ("COLUMN_REF", "POSITIONAL_REFERENCE"):
        return False
    return scope.origin(item).column is not None or tree.signature(item) in map(tree.signature, scope.group_keys())


def _alike(first: Any, second: Any) -> bool:
    if second is None or first.column is None or second.column is None:
        return second == first
    return (first.key, first.relation, first.column.name, first.column.type) == (
        second.key, second.relation, second.column.name, second.column.type,
    ) and first.column.attrs.get("units") == second.column.attrs.get("units")  # fmt: skip
