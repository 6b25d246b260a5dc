"""MySQL's Connector/Python, with statements prepared on the server."""

import datetime
import io
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import mysql.connector
import pytest
from mysql.connector import pooling
from servers import HOST, Server


def login(server: Server, database: str) -> dict[str, Any]:
    return {"host": HOST, "port": server.mysql_port, "user": "root", "db": database}


@pytest.fixture(params=[True, False], ids=["python", "c"])
def connection(
    server: Server, database: str, request: pytest.FixtureRequest
) -> Iterator[Any]:
    options = login(server, database)
    with mysql.connector.connect(**options, use_pure=request.param) as opened:
        yield opened


def test_every_type_comes_back_as_it_was_bound(connection: Any) -> None:
    columns = {
        "tinyint": -128,
        "smallint unsigned": 65535,
        "mediumint": -8388608,
        "bigint": -(2**63),
        "decimal(30,5)": Decimal("-1234567890123456789012345.67890"),
        "double": 0.15625,
        "varchar(9)": "张三 ' \\",
        "blob": b"\x00\xff",
        "enum('a','b')": "b",
        "date": datetime.date(2024, 2, 29),
        "datetime(6)": datetime.datetime.fromisoformat("2024-02-29 01:02:03.000004"),
        "int": None,
    }
    cursor = connection.cursor(prepared=True)
    declared = ", ".join(f"c{at} {kind}" for at, kind in enumerate(columns))
    cursor.execute(f"create table t ({declared})")
    rows = [tuple(columns.values()), (None,) * len(columns)]
    cursor.executemany(f"insert into t values ({', '.join('?' * len(columns))})", rows)
    cursor.execute("select * from t order by c0 is null")
    assert cursor.fetchall() == rows


def test_a_statement_outlives_its_types_and_its_table(connection: Any) -> None:
    cursor, other = connection.cursor(prepared=True), connection.cursor()
    for value in [200, "text", -1, Decimal("1.50"), None]:
        cursor.execute("select ?", (value,))
        assert cursor.fetchall() == [(value,)]

    other.execute("create table t (id int auto_increment primary key)")
    other.execute("insert into t values (), (), (), ()")
    assert (other.lastrowid, other.rowcount) == (1, 4)
    page = "select * from t where id not in (?, ?) order by id limit ? offset ?"
    cursor.execute(page, (1, 9, 1, 1))
    assert cursor.fetchall() == [(3,)]
    other.execute("alter table t modify id bigint")
    cursor.execute(page, (2, 3, 5, 1))
    assert cursor.fetchall() == [(4,)]


def test_errors_have_their_numbers_and_states(connection: Any) -> None:
    cursor = connection.cursor(prepared=True)
    cursor.execute("create table t (id int primary key)")
    for sql, expected in [
        ("selec ?", (1064, "42000")),
        ("select * from absent where id = ?", (1146, "42S02")),
        ("insert into t values (1), (?)", (1062, "23000")),
    ]:
        with pytest.raises(mysql.connector.Error) as raised:
            cursor.execute(sql, (1,))
        assert (raised.value.errno, raised.value.sqlstate) == expected


def test_long_data_and_latin1(server: Server, database: str) -> None:
    options = login(server, database)
    with mysql.connector.connect(**options, use_pure=True, charset="latin1") as opened:
        cursor: Any = opened.cursor(prepared=True)
        cursor.execute("create table t (é text, b longblob)")
        blob = "é".encode() * 100_000
        cursor.execute("insert into t values (?, ?)", ("crème", io.BytesIO(blob)))
        cursor.execute("select é, hex(é) as h, b from t")
        assert cursor.fetchall() == [("crème", "6372C3A86D65", blob)]


def test_a_pool_hands_out_clean_sessions(server: Server, database: str) -> None:
    pool = pooling.MySQLConnectionPool(pool_size=1, **login(server, database))
    with pool.get_connection() as first:
        cursor = first.cursor()
        cursor.execute("create table t (id int)")
        cursor.execute("lock tables t write")
        cursor.execute("insert into t values (1)")
        cursor.execute("set @left = 1, time_zone = '+03:00'")
    with pool.get_connection() as second:
        cursor = second.cursor()
        cursor.execute("select count(*), @left, @@time_zone, database() from t")
        assert cursor.fetchall() == [(0, None, "SYSTEM", database)]
        assert server.rows(f"select count(*) from {database}.t") == [["0"]]
