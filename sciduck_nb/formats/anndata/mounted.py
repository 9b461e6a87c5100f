"""An AnnData as a schema, whose tables have the names of its elements."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from sciduck_nb.errors import SourceError, listed, suggest
from sciduck_nb.formats.anndata.elements import Frame
from sciduck_nb.tables import Collection, Table, fold_case

if TYPE_CHECKING:
    from sciduck_nb.formats.anndata.atlas import Atlas
    from sciduck_nb.formats.anndata.grids import Listing


class Mounted(Collection):
    """Nothing is listed unless a name is inexact, or the list is asked for."""

    def __init__(self, atlas: Atlas) -> None:
        self.atlas, self.label = atlas, atlas.label

    @cached_property
    def tables(self) -> dict[str, Callable[[], Table]]:  # type: ignore[override]
        with self.atlas.reading():
            return {name: partial(self.table, name) for name in self.atlas.mounted_names()}

    def table(self, name: str) -> Table:
        with self.atlas.reading():
            return self.listing(name).open()

    def listing(self, name: str) -> Listing:
        usual = {"x": "X", "obs_var": "X", "raw/x": "raw", "raw_var": "raw/var"}.get(fold_case(name), name)
        if listing := self.atlas.mounted_table(usual):
            return listing
        # Other spellings: any case, a.obsm_X_pca, a.X_pca, and m.rna.X for a modality.
        wanted = fold_case(name)
        for spell in (str, lambda n: n.replace("/", "_"), lambda n: n.partition("/")[2]):
            matches = [known for known in self.tables if fold_case(spell(known)) == wanted]
            if len(matches) > 1:
                raise SourceError(f"{name} could mean several tables of {self.label}: {listed(matches)}.")
            if matches and (listing := self.atlas.mounted_table(matches[0])):
                return listing
        hint = suggest(name.replace("/", "."), (known.replace("/", ".") for known in self.tables))
        raise SourceError(f"{self.label} has no table {name.replace('/', '.')!r}. {hint}")

    def choose(self, names: set[str], star: bool) -> str:
        """The smallest of obs, var and X that has the columns named."""
        with self.atlas.reading():
            matrix = self.atlas.mounted_table("X")
            if self.atlas.modalities():
                return super().choose(names, star)
            named = {axis: names & self._columns_of(axis) for axis in ("obs", "var")}
            # A name that both frames have, as scanpy's total_counts is, goes with the names beside it.
            axes = [axis for axis, own in named.items() if own and own == named["obs"] | named["var"]]
            reads_matrix = matrix and names & {fold_case(member.name) for member in matrix.members}
        if matrix and (star or reads_matrix or len(axes) != 1):
            return "X"
        return axes[0] if axes else "obs"

    def _columns_of(self, axis: str) -> set[str]:
        frame = self.atlas.contents.get(axis)
        columns = list(map(fold_case, frame.columns)) if isinstance(frame, Frame) else []
        return {axis, f"{axis}_idx", *columns, *(f"{axis}.{name}" for name in columns)}
