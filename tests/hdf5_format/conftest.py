import h5py
import pytest


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def rows(con):
    return lambda query, *params: con.sql(query, list(params) or None).fetchall()


@pytest.fixture
def one(rows):
    def value(query):
        ((found,),) = rows(query)
        return found

    return value


@pytest.fixture
def described(rows):
    return lambda query: {name: type for name, type, *_ in rows(f"DESCRIBE {query}")}


@pytest.fixture
def write():
    def write(name="a.h5", **datasets):
        with h5py.File(name, "w") as file:
            file.update(datasets)

    return write
