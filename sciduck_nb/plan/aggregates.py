"""Rewrites each aggregate call as one over partial states."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from sciduck_nb.plan.classes import Keys, Unfoldable
from sciduck_nb.plan.frame import Frame, others_in
from sciduck_nb.plan.measures import Measures, States, decimal_scale
from sciduck_nb.plan.select import can_probe, coordinates_ref
from sciduck_nb.plan.view import source_columns
from sciduck_nb.scan.partials import CELLS
from sciduck_nb.sql import tree
from sciduck_nb.sql.tree import Node

_VARIANCES = {"var_pop", "var_samp", "variance", "stddev", "stddev_samp", "stddev_pop"}
_STATE_OF = {
    "count": "count", "sum": "sum", "avg": "sum", "mean": "sum", "count_if": "sum", "countif": "sum",
    "min": "min", "max": "max", "bool_and": "min", "bool_or": "max", **dict.fromkeys(_VARIANCES, "moments"),
}  # fmt: skip
_WEIGHTED = {"weighted_avg", "wavg"}
#: With this many arguments, their result does not depend on how often a row repeats.
_IGNORE_REPEATS = {
    **dict.fromkeys(("min", "max", "bool_and", "bool_or", "any_value"), 1),
    **dict.fromkeys(("arg_min", "arg_max", "min_by", "max_by"), 2),
}
#: Their result stays the same when every row is repeated equally often.
_IGNORE_EVEN_REPEATS = {"median", "approx_count_distinct"}
_INTEGERS = {"boolean", "tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger", "ubigint"}
SIZE = "sciduck_size_"


class Aggregates:
    """`per_cell` moves work from classes to chunks, for when the classes would be nearly as many as the cells."""

    def __init__(self, frame: Frame, keys: Keys, per_cell: bool, labels_only: bool) -> None:
        self.frame, self.keys, self.per_cell, self.labels_only = frame, keys, per_cell, labels_only
        self.measures = Measures(frame)
        #: When no variable is read: the aggregates to compute for each class of one dimension, by column name.
        self.per_class: dict[str, dict[Any, tuple[str, Node]]] = defaultdict(dict)
        self._types: dict[Any, Any] = {}

    def rewrite_all(self, calls: list[Node], whole_dims: set[str]) -> list[Node]:
        """The replacement for each call, of the same type. Each group has all positions of `whole_dims` alike."""
        self._learn_types(calls, [argument for call in calls for argument in tree.arguments_of(call)])
        rewritten = [self._on_coordinates(call, whole_dims) or self._rewrite(call) for call in calls]
        return [
            tree.expression(f"CAST(x AS {self._type(call)})", x=new) for call, new in zip(calls, rewritten, strict=True)
        ]

    def _on_coordinates(self, call: Node, whole_dims: set[str]) -> Node | None:
        """A median or distinct count of such dimensions is the same over their coordinates as over the grid."""
        name, frame, selection = call["function_name"], self.frame, self.frame.scan.selection
        if not (name in _IGNORE_EVEN_REPEATS or (call["distinct"] and name == "count")) or call.get("filter"):
            return None
        lowered = [self._lower(child) for child in tree.children(call)]
        dims = tuple(frame.label_dims(lowered) or ())
        if len(lowered) != 1 or not dims or not whole_dims.issuperset(dims) or others_in(lowered):
            return None
        if call.get("schema") or selection is None or not can_probe(frame, dims, lowered, selection):
            return None
        aggregate = {**tree.call(name, *lowered), "distinct": call["distinct"]}
        probe = tree.select([aggregate], coordinates_ref(frame, selection, dims, lowered))
        if (kept := frame.context.attempt(frame.context.prober.keep, probe)) is None:
            return None
        sql = f"CASE WHEN count({CELLS}) > 0 THEN x ELSE {'NULL' if name == 'median' else 0} END"
        return tree.expression(sql, x=tree.scalar(tree.star(kept.ref("sciduck_kept"))))

    def _per_class(self, dim: str, aggregate: Node) -> Node:
        """The column that holds an aggregate over each class of one dimension."""
        label = f"sciduck_c{sum(map(len, self.per_class.values()))}"
        return tree.column(self.per_class[dim].setdefault(tree.signature(aggregate), (label, aggregate))[0])

    def _learn_types(self, calls: list[Node], arguments: list[Node]) -> None:
        items = [*calls, *(tree.call("first", argument) for argument in arguments)]
        context = self.frame.context
        types = context.prober.types(items, self.frame.node["from_table"], context.ctes) if items else []
        if types is None or len(types) != len(items):
            raise Unfoldable("its aggregates depend on names outside the FROM clause")
        self._types.update(zip(map(tree.signature, [*calls, *arguments]), types, strict=True))

    def _type(self, expression: Node) -> Any:
        if tree.signature(expression) not in self._types:
            self._learn_types([], [expression])
        return self._types[tree.signature(expression)]

    def _lower(self, expression: Node) -> Node:
        if (lowered := self.frame.lower(expression)) is None:
            raise Unfoldable("an aggregate's argument or filter is volatile, or too intricate to follow")
        return lowered

    def _on_chunks(self, expression: Node) -> bool:
        lowered = self._lower(expression)
        if self.frame.label_dims(lowered) is None:
            return True
        return self.per_cell and bool(source_columns(lowered)) and not others_in(lowered)

    def _rewrite(self, call: Node) -> Node:
        name, arguments, test = call["function_name"], tree.arguments_of(call), call.get("filter")
        ordered = bool(call["order_bys"]["orders"])
        plain = not call.get("distinct") and not ordered and not call.get("export_state") and not call.get("schema")
        if plain and name == "count_star":
            return self._combine("count", tree.expression("true"), test)
        if plain and name in _WEIGHTED and len(arguments) == 2:
            return self._weighted(arguments[0], arguments[1], test)
        if name in _STATE_OF and len(arguments) == 1 and plain:
            return self._combine(name, arguments[0], test)
        if call.get("distinct") or (_IGNORE_REPEATS.get(name) == len(arguments) and not call.get("schema")):
            for child in tree.children(call):
                self.keys.add(self._lower(child), f"{name}({'DISTINCT' if call.get('distinct') else '...'})")
            return call
        raise Unfoldable(f"{name} has no partial state")

    def _weighted(self, value: Node, weight: Node, test: Node | None) -> Node:
        product = tree.expression("x * w", x=value, w=weight)
        if self._is_weight(weight, product) and self._on_chunks(value):
            states, outer = self._states(value, "sum", test)
            total = self._sum(tree.expression("CAST(x AS DOUBLE) * w", x=states("sum"), w=weight), outer)
            # The weight of missing cells is left out, even where it is infinite or NaN.
            counted = tree.expression("CASE WHEN n > 0 THEN n * CAST(w AS DOUBLE) END", n=states("count"), w=weight)
            weights = self._sum(counted, outer)
        else:
            present = tree.expression("CASE WHEN x IS NOT NULL THEN w ELSE 0 END", x=value, w=weight)
            total, weights = self._combine("sum", product, test), self._combine("sum", present, test)
        return tree.expression("total / weights", total=total, weights=weights)

    def _is_weight(self, factor: Node, product: Node) -> bool:
        """A factor that is constant within a class can be applied after summing, if no narrower type rounds it."""
        if self._on_chunks(factor) or str(self._type(product)) != "DOUBLE":
            return False
        self.keys.add(self._lower(factor), "a weight")
        return True

    @staticmethod
    def _sum(value: Node, test: Node | None) -> Node:
        return {**tree.call("sum", value), "filter": test}

    def _combine(self, name: str, argument: Node, test: Node | None) -> Node:
        state = _STATE_OF[name]
        if name in ("count_if", "countif", "bool_and", "bool_or") and str(self._type(argument)) != "BOOLEAN":
            argument = tree.expression("CAST(x AS BOOLEAN)", x=argument)
        if (conditional := self._conditional(name, argument, test)) is not None:
            return conditional
        weight = None
        if state == "sum" and argument.get("function_name") == "*" and self._on_chunks(argument):
            first, second = tree.arguments_of(argument)
            for value, factor in ((first, second), (second, first)):
                if weight is None and self._is_weight(factor, argument):
                    argument, weight = value, factor
        states, outer = self._states(argument, state, test)
        if state in ("min", "max"):
            return {**tree.call(name, states(state)), "filter": outer}
        count = states("count")
        if state == "moments":
            fields = "{count: CAST(n AS UBIGINT), mean: coalesce(m, 0), dsquared: coalesce(s, 0)}"
            sql = f"to_aggregate_state({fields}, '{name}', ['DOUBLE'])"
            partial = tree.expression(sql, n=count, m=states("mean"), s=states("squares"))
            return tree.call("finalize", {**tree.call("combine_aggr", partial), "filter": outer})
        if name == "count":
            return tree.expression("coalesce(n, 0)", n=self._sum(count, outer))
        total = states("sum")
        if weight is not None:
            total = tree.expression("CAST(x AS DOUBLE) * w", x=total, w=weight)
            count = tree.expression("CASE WHEN w IS NOT NULL THEN n END", n=count, w=weight)
        if name in ("avg", "mean"):
            return tree.expression("CAST(x AS DOUBLE) / n", x=self._sum(total, outer), n=self._sum(count, outer))
        return self._sum(total, outer)

    def _conditional(self, name: str, argument: Node, test: Node | None) -> Node | None:
        """`CASE WHEN variable_test THEN label END` is a FILTER, which lets the label be applied once per class."""
        checks = argument.get("case_checks", ())
        if len(checks) != 1 or not self._on_chunks(checks[0]["when_expr"]) or self._on_chunks(checks[0]["then_expr"]):
            return None
        adds_zero = name == "sum" and tree.integer_of(argument["else_expr"]) == 0
        if not adds_zero and argument["else_expr"].get("literal", {}).get("kind") != "NULL_LITERAL":
            return None
        value = tree.expression(f"CAST(x AS {self._type(argument)})", x=checks[0]["then_expr"])
        narrowed = tree.all_of([*tree.conjuncts(test), *tree.conjuncts(checks[0]["when_expr"])])
        chosen = self._combine(name, value, narrowed)
        if not adds_zero:
            return chosen
        rows, passed = (self._combine("count", tree.expression("true"), among) for among in (test, narrowed))
        return tree.expression("CASE WHEN n > passed THEN coalesce(x, 0) ELSE x END", x=chosen, n=rows, passed=passed)

    def _states(self, argument: Node, state: str, test: Node | None) -> tuple[States, Node | None]:
        """An argument's states, and the part of its FILTER that is still to be applied to partial rows."""
        type = self._type(argument)
        inner = [part for part in tree.conjuncts(test) if self._on_chunks(part)]
        outer = [part for part in tree.conjuncts(test) if not self._on_chunks(part)]
        for part in outer:
            self.keys.add(self._lower(part), "a FILTER")
        if inner and not self._on_chunks(argument):
            self.keys.add(self._lower(argument), "an aggregate")
            return _constant_states(argument, type, self._passing(inner)), tree.all_of(outer)
        if inner:
            argument = tree.expression("CASE WHEN test THEN x END", test=tree.all_of(inner), x=argument)
        lowered = self._lower(argument)
        if self._on_chunks(argument):
            return self.measures.states(lowered, type, state), tree.all_of(outer)
        dims = self.frame.label_dims(lowered) or []
        # A collation would not survive being computed apart.
        collated = any(part["class"] == "COLLATE" for part in tree.parts(lowered))
        if self.labels_only and len(dims) == 1 and not others_in(lowered) and not collated:
            return self._class_states(lowered, type, dims[0]), tree.all_of(outer)
        self.keys.add(lowered, "an aggregate")
        # An outer join's padding stands for one row.
        cells = tree.column(CELLS) if self.frame.is_preserved else tree.expression(f"coalesce({CELLS}, 1)")
        return _constant_states(argument, type, cells), tree.all_of(outer)

    def _passing(self, tests: list[Node]) -> Node:
        """How many of a partial row's cells pass some tests."""
        counted = tree.expression("CASE WHEN test THEN true END", test=tree.all_of(tests))
        if len(tests) == 1 and tests[0]["type"] == "OPERATOR_IS_NOT_NULL":
            counted = tests[0]["children"][0]
        return self.measures.states(self._lower(counted), self._type(counted), "count")("count")

    def _class_states(self, lowered: Node, type: Any, dim: str) -> States:
        """States along one dimension, scaled by how many cells the other dimensions add."""
        size = tree.column(f"{SIZE}{self.frame.table.dims.index(dim)}")
        repeats = tree.expression("cells // size", cells=tree.column(CELLS), size=size)
        recipes = {"mean": "avg(CAST(x AS DOUBLE))", "squares": "var_pop(x) * count(x)"}

        def part(kind: str) -> Node:
            value = self._per_class(dim, tree.expression(recipes.get(kind, f"{kind}(x)"), x=lowered))
            if kind in ("min", "max"):
                return tree.expression(f"CAST(x AS {type})", x=value)
            value = tree.expression(f"CAST(x AS {_sum_type(type)})", x=value) if kind == "sum" else value
            return value if kind == "mean" else tree.expression("x * repeats", x=value, repeats=repeats)

        return part


def _constant_states(value: Node, type: Any, cells: Node) -> States:
    """The states of a value that some cells of a partial row share."""

    def part(kind: str) -> Node:
        recipes = {"count": "CASE WHEN x IS NULL THEN 0 ELSE n END", "mean": "CAST(x AS DOUBLE)", "squares": "0.0"}
        sql = f"CAST(x AS {_sum_type(type)}) * n" if kind == "sum" else recipes.get(kind, "x")
        return tree.expression(sql if kind == "count" else f"CASE WHEN n > 0 THEN {sql} END", x=value, n=cells)

    return part


def _sum_type(type: Any) -> str:
    if type.id in ("float", "double"):
        return "DOUBLE"
    if type.id in _INTEGERS:
        return "HUGEINT"
    if (scale := decimal_scale(type)) is not None:
        return f"DECIMAL(38, {scale})"
    raise Unfoldable(f"it adds up values of type {type}")
