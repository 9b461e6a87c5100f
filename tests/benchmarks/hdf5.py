"""h5db's SQL against h5py and NumPy reading 4 MiB blocks: `python -m tests.benchmarks.hdf5 [name ...]`."""

import sys

import h5py
import numpy as np

import sciduck_nb
from tests.benchmarks.harness import DATA, Report, timed

FOLDER = DATA / "hdf5"
BLOCK = 1 << 20
ROWS = 100 * BLOCK


def generate():
    """Made-up data: a slow wave with noise, which compresses about as well as measurements do."""
    random = np.random.default_rng(0)
    (FOLDER / "small").mkdir(parents=True, exist_ok=True)
    with h5py.File(FOLDER / "large.h5", "w") as file:
        plain = file.create_dataset("contiguous", (ROWS,), "f4")
        packed = file.create_dataset("gzip", (ROWS,), "f4", chunks=(BLOCK // 4,), compression="gzip", shuffle=True)
        for start in range(0, ROWS, BLOCK):
            wave = 280 + 10 * np.sin(np.arange(start, start + BLOCK) / 5000) + random.normal(size=BLOCK)
            plain[start : start + BLOCK] = packed[start : start + BLOCK] = wave.astype("f4")
    for number in range(200):
        with h5py.File(FOLDER / f"small/{number:03}.h5", "w") as file:
            file["entry/x"] = random.random(10_000, "f4")
    with h5py.File(FOLDER / "tree.h5", "w") as file:
        for number in range(200):
            group = file.create_group(f"scan{number}")
            for member in range(99):
                group.create_dataset(f"d{member}", data=np.zeros(member + 1, "f4")).attrs["units"] = "mm"
    (FOLDER / "complete").touch()


def block_sum(paths, name):
    total = 0.0
    for path in paths:
        with h5py.File(path) as file:
            dataset = file[name]
            total += sum(dataset[start : start + BLOCK].sum(dtype="f8") for start in range(0, len(dataset), BLOCK))
    return [(total,)]


def visit(describe):
    rows = []
    with h5py.File(FOLDER / "tree.h5") as file:
        file.visititems(lambda name, member: rows.append(describe(f"/{name}", member)))
        return [describe("/", file), *rows]


def everything(path, member):
    if isinstance(member, h5py.Group):
        return path, "group", None, None
    return path, "dataset", member.dtype.name, list(member.shape)


def main(names=()):
    if not (FOLDER / "complete").exists():
        generate()
    large, small, tree = FOLDER / "large.h5", FOLDER / "small", FOLDER / "tree.h5"
    works = {
        "gzip": (2.5, f"SELECT sum(gzip) FROM h5_read('{large}', 'gzip')", lambda: block_sum([large], "gzip")),
        "contiguous": (
            1.6,
            f"SELECT sum(contiguous) FROM h5_read('{large}', 'contiguous')",
            lambda: block_sum([large], "contiguous"),
        ),
        "glob": (
            1,
            f"SELECT sum(x) FROM h5_read('{small}/*.h5', 'entry/x')",
            lambda: block_sum(sorted(small.glob("*.h5")), "entry/x"),
        ),
        "tree": (2.5, f"FROM h5_tree('{tree}')", lambda: visit(everything)),
        "paths": (2.5, f"SELECT path FROM h5_tree('{tree}')", lambda: visit(lambda path, member: (path,))),
        "units": (
            2.5,
            f"SELECT path, units FROM h5_tree('{tree}', h5_attr('units', ''))",
            lambda: visit(lambda path, member: (path, member.attrs.get("units", ""))),
        ),
    }
    report, ratios = Report("work", ["sciduck_nb", "h5py"]), []
    with sciduck_nb.connect() as con:
        for name in names or works:
            goal, query, baseline = works[name]
            (ours, got), (theirs, expected) = timed(lambda: con.sql(query).fetchall()), timed(baseline)
            if len(expected) == 1:
                np.testing.assert_allclose(got, expected, rtol=1e-9)
            else:
                assert sorted(got) == sorted(expected)
            report.add(name, {"sciduck_nb": ours, "h5py": theirs})
            ratios.append(f"{name}: {theirs / ours:.1f}x (goal {goal}x)")
    print("\n".join(ratios))


if __name__ == "__main__":
    main(sys.argv[1:])
