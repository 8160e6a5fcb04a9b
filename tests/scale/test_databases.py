"""SQLite, and the PostgreSQL server at BACKPASS_POSTGRES, which `.ci/run` starts."""

import contextlib
import os
import sqlite3
import sys
import urllib.parse

import pytest

import backpass as bp
from backpass.data import Query, open_table, read_table

pytestmark = pytest.mark.usefixtures("small_chunks")
QUICK = ("--layers", "16", "--epochs", "6", "--batch-size", "32")


@pytest.fixture
def sqlite(frame, tmp_path):
    path = tmp_path / "shop #1.db"
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE rows (x, noise, count, colour, label)")
        database.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?)", frame.rows())
    return path


@pytest.fixture(scope="module")
def postgres(frame):
    address = os.environ.get("BACKPASS_POSTGRES")
    if not address:
        pytest.skip("set BACKPASS_POSTGRES to the address of a scratch PostgreSQL database")
    driver = pytest.importorskip("adbc_driver_postgresql.dbapi")
    with driver.connect(address, autocommit=True) as database, database.cursor() as cursor:
        cursor.adbc_ingest("backpass_rows", frame.to_arrow(), mode="replace")
        yield address, cursor
        cursor.execute("DROP TABLE backpass_rows")


def test_sqlite_trains_predicts_and_evaluates(run, sqlite, frame, tmp_path):
    model, before = tmp_path / "m.safetensors", sqlite.read_bytes()
    assert "Read 3,000 rows" in run("train", sqlite, *QUICK, "-o", model).err
    top = run("predict", model, sqlite, "--query", "SELECT * FROM rows WHERE label = 'top';")
    assert len(top.out.splitlines()) == 1 + (frame["label"] == "top").sum()
    assert bp.load(model).evaluate(bp.Query(f"sqlite:///{sqlite}", "rows"))["accuracy"] > 0.95
    assert "destroy the input" in run("train", f"sqlite:///{sqlite}", "-o", sqlite).err
    assert sqlite.read_bytes() == before


def test_sqlite_cells_of_a_late_other_type_are_not_misread(run, sqlite):
    query = "SELECT CASE rowid WHEN 2900 THEN {} ELSE count END AS n, label FROM rows"
    assert read_table(Query(sqlite, query.format(1.6))).column("n")[2899] == 1.6
    result = run("train", sqlite, "--query", query.format("'many'"))
    assert "row 2900, column 'n': 'many' is not a number" in result.err


@pytest.mark.parametrize(
    "sql", ["DELETE FROM rows", "DROP TABLE rows", "VACUUM INTO '{}'", "ATTACH '{}' AS other"]
)
def test_sqlite_is_only_read(sql, sqlite, tmp_path):
    before = sqlite.read_bytes()
    with pytest.raises(bp.DataError, match="a query may only read"):
        read_table(Query(sqlite, sql.format(tmp_path / "other.db")))
    assert sqlite.read_bytes() == before
    assert not (tmp_path / "other.db").exists()


def test_mistakes_with_sqlite_are_explained(sqlite, tmp_path):
    for query, message in [
        (Query(sqlite, "absent"), "no such table"),
        (Query(sqlite, "SELECT * FROM rows WHERE 0"), "gives no rows"),
        (Query(tmp_path / "absent.db", "rows"), "no such file"),
        (Query(__file__, "rows"), "only a database takes a query"),
    ]:
        with pytest.raises(bp.DataError, match=message):
            read_table(query)
    assert not (tmp_path / "absent.db").exists()


def test_a_connection_in_place_of_a_path_is_explained(sqlite):
    with (
        contextlib.closing(sqlite3.connect(sqlite)) as connection,
        pytest.raises(bp.DataError, match="address, not a Connection"),
    ):
        read_table(Query(connection, "rows"))


def test_sqlite_reads_virtual_tables(sqlite):
    assert read_table(Query(sqlite, "SELECT value FROM json_each('[7]')")).cells.rows() == [(7,)]


def test_a_table_can_be_named_as_it_is_listed(sqlite):
    with contextlib.closing(sqlite3.connect(sqlite)) as database:
        database.execute('CREATE TABLE "small orders" AS SELECT * FROM rows LIMIT 7')
    with pytest.raises(bp.DataError, match="has the tables 'rows', 'small orders'"):
        read_table(sqlite)
    assert len(read_table(Query(sqlite, "small orders"))) == 7


def test_postgres_says_plainly_what_is_missing(postgres):
    with pytest.raises(bp.DataError, match=r'failed: relation "absent" does not exist$'):
        read_table(Query(postgres[0], "absent"))


def test_no_password_is_shown_by_mistakes_that_reach_no_server(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "adbc_driver_postgresql.dbapi", None)
    address = "postgresql://ann:s3@c/ret@db.invalid/shop?sslpassword=k3y"
    results = [
        run("train", address),
        run("train", address, "--query", "rows"),
        run("train", address.replace("postgresql", "mysql")),
        run("predict", address, "new.csv"),
    ]
    assert 'pip install ".[postgres]"' in results[1].err
    for text in [repr(Query(address)), *(result.err for result in results)]:
        assert not any(piece in text for piece in ("s3", "c/ret", "k3y"))


def test_postgres_trains_and_keeps_its_password(run, postgres, tmp_path):
    address, model = postgres[0], tmp_path / "m.safetensors"
    password = urllib.parse.urlsplit(address).password
    result = run("train", address, "--query", "backpass_rows", *QUICK, "-o", model)
    assert "Read 3,000 rows" in result.err
    assert bp.load(model).evaluate(Query(address, "backpass_rows"))["accuracy"] > 0.95
    wrong = run("train", address.replace(password, "n0t%so@right"), "--query", "backpass_rows")
    assert "password authentication failed" in wrong.err
    assert "n0t" not in wrong.err
    assert "right" not in wrong.err
    assert password not in result.err + result.out + model.read_text("latin-1")


def test_postgres_money_is_in_units_and_whole_numerics_keep_their_digits(postgres):
    sql = """SELECT a::numeric::money a, b::numeric b, c::numeric c FROM (VALUES
        (1.10, 9007199254740993, 12345678901234567891), (NULL, NULL, 7)) AS t (a, b, c)"""
    assert read_table(Query(postgres[0], sql)).cells.rows() == [
        (1.1, 9007199254740993, "12345678901234567891"),
        (None, None, "7"),
    ]


@pytest.mark.parametrize("end", ["", " -- it's all", "; -- done", ";\n-- done\n;"])
def test_a_query_may_end_in_comments_and_semicolons(postgres, sqlite, end):
    for database in (postgres[0], sqlite):
        assert read_table(Query(database, f"SELECT 'a -- b;'{end}")).cells.rows() == [("a -- b;",)]


def test_postgres_infinite_dates_are_gaps(postgres):
    sql = (
        "SELECT x::date a, x::timestamp b FROM unnest('{infinity,-infinity,9999-12-31}'::text[]) x"
    )
    for name in "ab":
        years = read_table(Query(postgres[0], sql)).column(name).dt.year()
        assert years.to_list() == [None, None, 9999]


def test_postgres_types_keep_their_meaning(postgres):
    sql = """SELECT 1.234::numeric a, NULL::numeric b, 2::int2 c, true d, date '2024-03-01' e,
        timestamptz '2024-03-01 12:00+02' f, '007'::varchar g, 'x'::char(3) h, 1 h,
        '00000000-0000-0000-0000-00000000002a'::uuid i, '{"k": 1}'::jsonb j, ARRAY[1] k,
        interval '90 minutes' l, time '18:30' m"""
    table = read_table(Query(postgres[0], sql))
    row = dict(zip(table.names, table.cells.row(0), strict=True))
    assert [row[name] for name in "abcdg"] == [1.234, None, 2, True, "007"]
    assert (row["e"].day, row["f"].hour, row["h (2)"], row["i"][-2:]) == (1, 10, 1, "2a")
    assert row["l"] == 5400


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM backpass_rows RETURNING x",
        "WITH gone AS (DELETE FROM backpass_rows RETURNING x) SELECT * FROM gone",
        "COMMIT; DELETE FROM backpass_rows",
        "SELECT 1) TO STDOUT; COMMIT; DELETE FROM backpass_rows; COPY (SELECT 1",
    ],
)
def test_postgres_is_only_read(sql, postgres):
    address, cursor = postgres
    with pytest.raises(bp.DataError):
        read_table(Query(address, sql))
    assert cursor.execute("SELECT count(*) FROM backpass_rows").fetchall() == [(3000,)]


def test_a_dropped_connection_is_an_error_and_no_shorter_table(postgres):
    address, cursor = postgres
    sql = "SELECT generate_series(1, 50000000) AS dropped_here, 1 AS y"
    chunks = open_table(Query(address, sql)).chunks()
    next(chunks)
    cursor.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE query LIKE '%dropped_here%' AND pid <> pg_backend_pid()"
    ).fetchall()
    with pytest.raises(bp.DataError, match=r"failed after [\d,]+ rows"):
        list(chunks)
