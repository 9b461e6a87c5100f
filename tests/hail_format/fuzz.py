"""Mutates copies of the fixtures. A long run: python -m tests.hail_format.fuzz [ROUNDS] [SEED]"""

import gzip
import random
import re
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import sciduck_nb
from tests.conftest import OFFLINE
from tests.hail_format.expected import HAIL

QUERIES = {
    "types.ht": ["FROM t", "SELECT af_1 FROM t WHERE idx > 15"],
    "types_lz4.ht": ["FROM t"],
    "struct_of_arrays.ht": ["FROM t"],
    "variants.ht": ["SELECT info.MQ, freq FROM t WHERE locus.contig IN ('chr1', 'chr3', 'chrM')"],
    "cohort.mt": ["FROM t", "SELECT DP FROM t WHERE locus.position < 150"],
}
EXTREMES = [b"\xff\xff\xff\xff\x07", b"\xff\xff\xff\x7f", b"\xff" * 11, b"\x00" * 4, b"\x80\x80\x80\x10", b"\x01"]
WORDS = [*"+,:[]{}()`\\0", "", "-1", "1e99", "null", "[]", "{}", '"', "..", "EArray2", "Struct", "Int64", "EFloat64"]


def mutate_bytes(content, rng):
    at = rng.randrange(len(content))
    match rng.randrange(8):
        case 0:
            return content[:at]
        case 1:
            return content[:at] + content[at + rng.randint(1, 9) :]
        case 2 | 3 | 4:
            patch = rng.choice(EXTREMES)
            return content[:at] + patch + content[at + len(patch) :]
    return content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :]


def mutate_text(text, rng):
    tokens = re.findall(r"\w+|.", text)
    tokens[rng.randrange(len(tokens))] = rng.choice(rng.choice([WORDS, tokens]))
    return "".join(tokens)


def fuzz(folder, rounds, seed):
    """How often each outcome came. Anything but sound Arrow data or one of our errors raises."""
    rng, outcomes = random.Random(seed), Counter()
    files = {}
    for name in QUERIES:
        store = shutil.copytree(HAIL / name, folder / name)
        files[name] = sorted(
            p for p in store.rglob("*") if p.is_file() and p.stat().st_size and "globals" not in p.parts
        )
    with sciduck_nb.connect(**OFFLINE) as con:
        for _ in range(rounds):
            name = rng.choice(list(QUERIES))
            file = rng.choice(files[name])
            original = file.read_bytes()
            if file.suffix == ".gz" and rng.random() < 0.9:
                file.write_bytes(gzip.compress(mutate_text(gzip.decompress(original).decode(), rng).encode()))
            else:
                file.write_bytes(mutate_bytes(original, rng))
            try:
                con.sql(rng.choice(QUERIES[name]), tables={"t": folder / name}).to_arrow().validate(full=True)
                outcomes["read"] += 1
            except sciduck_nb.Error as error:
                # A query may name a field that the mutation renamed.
                if not isinstance(error, sciduck_nb.SourceError) and file.suffix != ".gz":
                    raise
                outcomes[type(error).__name__] += 1
            file.write_bytes(original)
    return outcomes


if __name__ == "__main__":
    rounds, seed = map(int, [*sys.argv[1:], *["20000", "1"][len(sys.argv) - 1 :]])
    with tempfile.TemporaryDirectory() as temporary:
        print(dict(fuzz(Path(temporary), rounds, seed)))
