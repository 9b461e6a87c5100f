"""Every scheme behaves as the same folder does on disk."""

import glob
import pickle
import random

import pytest

from sciduck_nb.storage import Access, read_all
from tests.remote.conftest import DATA, NAMES


def test_bytes(served, access):
    file = pickle.loads(pickle.dumps(access.locate(f"{served.url}/data.bin")))
    rng, size = random.Random(1), len(DATA)
    ranges = [(start, start + rng.choice([0, 1, 900, 90_000])) for start in rng.sample(range(size), 12)]
    ranges += [(size - 5, size + 5), (size, size + 1), (2 * size, 3 * size)]
    for _ in ("size unknown", "size known"):
        assert file.read_ranges(ranges) == [DATA[start:stop] for start, stop in ranges]
    assert (file.read(), file.read_tail(9), file.read_tail(2 * size), file.size()) == (DATA, DATA[-9:], DATA, size)
    with file.open() as opened:
        assert opened.read(3) + opened.read(200_000) + opened.read() == DATA
        opened.seek(-4, 2)
        assert opened.read(10) == DATA[-4:]
    assert file.stamp() == file.stamp() != file.sibling("empty").stamp()


def test_empty_and_missing_files(served, access):
    root = access.locate(served.url)
    empty, absent = root.child("empty"), root.child("a/absent")
    assert (empty.read_range(0, 9), empty.read_tail(4), empty.size(), empty.open().read()) == (b"", b"", 0, b"")
    assert read_all([empty, absent]) == [b"", None]
    assert (empty.exists(), absent.exists(), root.child("a").exists(), absent.stamp()) == (True, False, True, None)
    with pytest.raises(FileNotFoundError, match="a/absent"):
        absent.read_range(0, 1)


def test_folders_and_awkward_names(served, access, folder):
    root, local = access.locate(served.url), Access().locate(str(folder))
    for name in ("", "a", "b"):
        assert root.child(name).entries() == local.child(name).entries()
    assert read_all([root.child(name) for name in NAMES]) == [name.encode() for name in NAMES]
    assert root.child("a/deep/3.h5").sibling("../../b/1.h5").read() == b"b/1.h5"
    assert (root.child("a").is_folder(), root.child("empty").is_folder()) == (True, False)


@pytest.mark.parametrize("pattern", ["*/1.h5", "**/*.h5", "a/[12].*", "c[1].h5", "a/.*", "z*", "a/**/3.h5"])
def test_globs(served, access, folder, pattern):
    expected = sorted(glob.glob(pattern, root_dir=folder, recursive=True)) if pattern not in NAMES else [pattern]
    assert [name for name, _ in Access(str(folder)).expand(pattern)] == expected
    found = access.expand(f"{served.url}/{pattern}")
    assert [access.locate(name).read().decode() for name, _ in found] == expected


def test_links_and_hidden_names_match_over_sftp_as_on_disk(con, access, sftp, tmp_path):
    (tmp_path / "real").mkdir()
    for name in ("real/1.h5", "real/.2.h5"):
        (tmp_path / name).touch()
    for name, target in {"linked": "real", "real/loop": "..", "real/broken.h5": "absent"}.items():
        (tmp_path / name).symlink_to(target)
    con.sql(f"CREATE SECRET ({sftp.secret})")
    for root in (f"{tmp_path}/", f"sftp://127.0.0.1{tmp_path}/"):
        for pattern, hidden, expected in [
            ("**/*.h5", False, ["real/1.h5"]),
            ("**/*.h5", True, ["real/.2.h5", "real/1.h5"]),
            ("*/*.h5", False, ["linked/1.h5", "real/1.h5"]),
        ]:
            assert [name.removeprefix(root) for name, _ in access.expand(root + pattern, hidden)] == expected
