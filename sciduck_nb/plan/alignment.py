"""Reads two grids that are joined on their coordinates as one grid, so that no cell is hashed or held."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from sciduck_nb.plan import select
from sciduck_nb.plan.fold import LEAST_GAIN, aggregate_calls
from sciduck_nb.plan.frame import OTHER, Condition, Frame, Leaf, is_special, others_in
from sciduck_nb.plan.lookups import as_grid
from sciduck_nb.plan.one_table import replace_join
from sciduck_nb.plan.view import SOURCE, source_columns, substitute, view_of
from sciduck_nb.scan.aligned import Match, aligned_grid
from sciduck_nb.scan.selection import Selection
from sciduck_nb.scan.streams import POSITION, Scan
from sciduck_nb.sql import tree
from sciduck_nb.sql.tree import Binding, Node
from sciduck_nb.tables import Grid, distinct_names, fold_case

#: DuckDB joins fewer cells than this sooner than they are aligned.
FEWEST_CELLS = 200_000


def align(frames: list[Frame]) -> Leaf | None:
    """Edit the SELECT of these frames to make one table of the two sides of a join, and give the first of them."""
    grids = [frame for frame in frames if type(frame.table) is Grid]
    for join in grids[0].joins if grids else ():
        sides = [leaf for leaf in grids[0].leaves if leaf.holder is join]
        pair = [frame for frame in grids if frame.leaf in sides]
        is_worthwhile = any(len(frame.table.dims) > 1 and frame.table.row_count >= FEWEST_CELLS for frame in pair)
        is_plain = len(sides) == 2 and join["join_type"] in ("INNER", "LEFT") and not is_special(join)
        if is_plain and is_worthwhile and _align_pair(join, sides, pair):
            return sides[0]
    return None


def _align_pair(join: Node, sides: list[Leaf], pair: list[Frame]) -> bool:
    if (is_left := join["join_type"] == "LEFT") and pair[0].leaf is not sides[0]:
        return False
    if len(pair) == 1 and not _mixes(pair[0], sides[1 - sides.index(pair[0].leaf)]):
        return False
    for frame in pair:
        select.select(frame)
    lead, *others = pair if is_left else sorted(pair, key=lambda frame: -_selection(frame).count)
    other, cells = sides[1 - sides.index(lead.leaf)], _selection(lead).count
    if cells < FEWEST_CELLS:
        return False
    if others:
        is_large = _selection(others[0]).count * LEAST_GAIN > cells
        return (is_large or _mixes(lead, other)) and Alignment(lead, others[0]).apply(join)
    if other.view is not None or (grid := as_grid(lead, other, cells // LEAST_GAIN)) is None:
        return False
    other.view = view_of(grid, lead.context.definitions)
    select.select(looked_up := Frame(lead.node, lead.leaves, other, lead.context))
    is_aligned = Alignment(lead, looked_up).apply(join)
    other.view = None
    return is_aligned


def _selection(frame: Frame) -> Selection:
    assert frame.scan.selection is not None
    return frame.scan.selection


def _mixes(frame: Frame, other: Leaf) -> bool:
    """Whether a variable meets the other table's columns in one expression. A fold copes with any other small side."""
    for part in tree.parts([tree.children(frame.node), [join.get("condition") for join in frame.joins]]):
        operands = [] if part["class"] == "CONJUNCTION" else tree.children(part)
        lowered = list(map(frame.lower, operands)) if len(operands) > 1 else []
        if f"{OTHER}{other.number}" in others_in(lowered) and frame.label_dims(lowered) is None:
            return True
    return False


class Alignment:
    """Starts from every pair of cells, as a grid with the dimensions of both, and merges those that the join ties."""

    def __init__(self, lead: Frame, other: Frame) -> None:
        self.lead, self.other, self.qualifier = lead, other, f"{OTHER}{other.leaf.number}"
        ours, theirs = lead.table, other.table
        names = distinct_names([column.name for column in (*ours.columns, *theirs.columns)])
        self.names = dict(zip(theirs.by_name, names[len(ours.columns) :], strict=True))
        self.dims = dict(zip(theirs.dims, distinct_names(ours.dims + theirs.dims)[len(ours.dims) :], strict=True))
        positions = {self.dims[dim]: along for dim, along in _selection(other).positions.items()}
        self.selection = Selection({**_selection(lead).positions, **positions})

    def apply(self, join: Node) -> bool:
        lead, other = self.lead, self.other
        related = {c: self._paired(c.lowered) for c in lead.conditions if c.lowered and c.others <= {self.qualifier}}
        written = set(map(id, tree.conjuncts(join["condition"])))
        own = [c for c in lead.conditions if id(c.original) in written]
        own += [c for c in related if c.others and c.original is None]
        if not all(condition in related for condition in own):
            return False
        ties = {c: paired for c, paired in related.items() if c.others and source_columns(c.lowered)}
        theirs = {name: self._renamed(item) for name, item in other.mentioned().items()}
        outputs = {lead.leaf: lead.mentioned(), other.leaf: theirs}
        filters = [*lead.view.filters, *map(self._renamed, other.view.filters)]
        lowered = [*filters, *related.values(), *theirs.values(), *outputs[lead.leaf].values()]
        if not all(map(lead.is_transparent, lowered)):
            return False
        pairs = Frame.over(Binding(Scan(self._pairs(source_columns(lowered))), SOURCE), lead.context)

        is_left = join["join_type"] == "LEFT"
        usable = {c: paired for c, paired in ties.items() if c in own or (c.required and not is_left)}
        matches, settled = self._match(pairs, usable)
        loose = [condition for condition in ties if condition not in settled]
        if not matches or self._is_wasteful(matches, loose):
            return False
        if is_left and not (len(settled) == len(own) and self._all_match(matches)):
            return False
        if (grid := aligned_grid(pairs.table, self.selection, matches, len(lead.leaves) > 2)) is None:
            return False
        # As in a join, each side's own conditions go first: they may keep those on both from failing.
        inside = [
            condition
            for condition in sorted(related, key=ties.__contains__)
            if condition.required and not condition.in_view and condition not in settled
            if condition in own or pairs.label_dims(related[condition]) is None
        ]
        filters += map(related.__getitem__, inside)
        merged = Binding(Scan(grid), SOURCE, f"{lead.view.binding.label} aligned with {other.view.binding.label}")
        return replace_join(lead, join, merged, outputs, filters, [c.original for c in settled + inside])

    def _all_match(self, matches: list[Match]) -> bool:
        """Whether each of the lead's cells has a row of the other grid, so that a LEFT JOIN pads none."""
        is_whole = all(len(match.our_positions) == len(self.selection.positions[match.ours]) for match in matches)
        return is_whole and self.selection.count > 0 and not self.other.view.filters

    def _is_wasteful(self, matches: list[Match], loose: list[Condition]) -> bool:
        """Whether the join would skip most of the cells that the unmatched dimensions make."""
        lead = self.lead
        matched = {dim for match in matches for dim in (match.ours, match.theirs)}
        free = {dim for dim, along in self.selection.positions.items() if len(along) > 1} - matched
        if free.isdisjoint(self.dims.values()):
            return any(free.intersection(lead.label_dims(condition.lowered) or ()) for condition in loose)
        # A third table, or a query around this one's rows, could yet tie them.
        is_all_seen = len(lead.leaves) == 2 and all(condition.lowered for condition in lead.conditions)
        return bool(loose) or not (is_all_seen and aggregate_calls(lead))

    def _renamed(self, lowered: Node) -> Node:
        """An expression over the other grid, as one over the pairs."""
        return substitute(lowered, lambda names: tree.column(SOURCE, self.names[fold_case(names[1])]))

    def _paired(self, lowered: Node) -> Node:
        """An expression over the lead and the other table, as one over the pairs."""

        def meaning(names: list[str]) -> Node:
            view = self.other.view
            theirs = view.member([view.alias, *names[1:]]) if names[0] == self.qualifier else None
            return self._renamed(theirs) if theirs else tree.column(*names)

        return substitute(lowered, meaning)

    def _pairs(self, used: set[str]) -> Grid:
        ours, theirs = self.lead.table, self.other.table
        fields = [replace(field, hidden=False) for field in ours.columns if field.name in used]
        for field in (field for key, field in theirs.by_name.items() if self.names[key] in used):
            name, dims = self.names[fold_case(field.name)], tuple(map(self.dims.get, field.dims))
            fields.append(replace(field, name=name, dims=dims, hidden=False))
        sizes = ours.sizes | {self.dims[dim]: size for dim, size in theirs.sizes.items()}
        return Grid(f"{ours.label} or {theirs.label}", sizes, fields)

    def _match(self, pairs: Frame, ties: dict[Condition, Node]) -> tuple[list[Match], list[Condition]]:
        """The dimensions that go together, and the conditions that this settles."""
        groups: dict[tuple[str, ...], list[Condition]] = defaultdict(list)
        for condition, lowered in ties.items():
            dims = tuple(pairs.label_dims(lowered) or ())
            if [dim in self.lead.table.dims for dim in dims] == [True, False]:
                groups[dims].append(condition)
        matches: list[Match] = []
        settled: list[Condition] = []
        for (ours, theirs), group in groups.items():
            is_taken = any(ours == match.ours or theirs == match.theirs for match in matches)
            if not is_taken and (found := self._probe(pairs, ours, theirs, [ties[tie] for tie in group])):
                matches.append(found)
                settled += group
        return matches, settled

    def _probe(self, pairs: Frame, ours: str, theirs: str, lowered: list[Node]) -> Match | None:
        """None unless each of our positions matches at most one of theirs."""
        sides = {}
        for alias, dim in (("ours", ours), ("theirs", theirs)):
            columns = [tree.column(SOURCE, field.name) for field in pairs.fields(lowered) if field.dims == (dim,)]
            sides[alias] = {**select.coordinates_ref(pairs, self.selection, (dim,), columns), "alias": alias}
        condition = substitute(tree.all_of(lowered), lambda names: tree.column(names[1]))
        most = len(self.selection.positions[ours])
        sql = f"SELECT 1 FROM ours JOIN theirs ON condition LIMIT {most + 1}"
        probe = tree.query(sql, condition=condition, **sides)
        probe["select_list"] = [tree.column(alias, f"{POSITION}0") for alias in sides]
        rows = pairs.context.attempt(pairs.context.prober.arrow, probe)
        if not rows or len(rows.column(0).unique()) < len(rows):
            return None
        return Match(ours, theirs, *(column.to_numpy() for column in rows.columns))
