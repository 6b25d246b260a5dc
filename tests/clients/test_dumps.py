"""Dumps into Copra, out of it, and between it and a real MySQL."""

import gzip
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import old_dump
import pymysql
import pytest
from servers import (
    ROOT,
    RealMysql,
    Server,
    query,
    raw_output,
    run,
    start,
    start_mysql,
    wait_until,
)

CHINOOK = ROOT.parent / "shared/conformance/datasets/Chinook_MySql.sql.gz"
DEADLOCK = 1213
SHELL_OF = {"mysqldump": "mysql", "mariadb-dump": "mariadb"}

SCHEMA = r"""
create table parent (id int auto_increment primary key, name varchar(20) unique);
create table child (
    id bigint unsigned primary key, parent_id int, `odd ``name` decimal(30,10),
    d double, f float, t text, b blob, bits bit(9), j json, e enum('x','y'),
    at timestamp(6) null, span time(3), born date default '2000-01-01',
    foreign key (parent_id) references parent (id) on delete set null,
    check (d <> 13), key (t(10), d desc)
) comment 'it''s a child';
create table no_key (n int);
create view a_view as select p.name, c.id from parent p join child c on parent_id = p.id;
create view b_view as select count(*) as n from a_view;
insert into parent (name) values ('🐍 \\ \' "'), (null), ('gone');
delete from parent where name = 'gone';
insert into child values
    (18446744073709551615, 1, -0.0000000001, 0.1e0 + 0.2e0, 1.5, 'a\r\nb\0', x'00ff27c3',
     b'100000001', '{"k": ["é", null]}', 'y', '2024-02-29 12:00:00.000001', '-838:59:58.5', default),
    (0, null, null, null, null, null, null, null, null, null, null, null, null);
insert into no_key values (1), (1);
"""


@pytest.fixture(scope="module")
def mysql() -> Iterator[RealMysql]:
    with start_mysql() as started:
        yield started


def contents(host: Server | RealMysql, database: str) -> dict[str, Counter[Any]]:
    """The rows of every table and view."""
    with host.connect(database) as connection:
        query(connection, "set time_zone = '+00:00'")
        names = [name for (name,) in query(connection, "show tables")]
        return {
            name: Counter(query(connection, f"select * from `{name}`"))
            for name in names
        }


def definitions(host: Server | RealMysql, database: str) -> list[Any]:
    with host.connect(database) as connection:
        tables = query(connection, "show full tables where table_type = 'BASE TABLE'")
        return [query(connection, f"show create table `{name}`") for name, _ in tables]


@pytest.mark.parametrize("dumper", SHELL_OF)
@pytest.mark.parametrize(
    "options",
    [
        "--lock-tables",
        "--single-transaction",
        "--lock-all-tables --routines --events --hex-blob --complete-insert",
        "--order-by-primary --skip-extended-insert --no-autocommit --insert-ignore",
    ],
)
def test_dump_and_restore(
    server: Server, database: str, dumper: str, options: str
) -> None:
    raw_output(server.client("mysql", database), SCHEMA.encode())
    before = contents(server, database), definitions(server, database)
    assert before[0]["b_view"] == {(1,): 1}
    dump = raw_output(server.client(dumper, *options.split(), database))

    copy = f"{database}_copy"
    server.mysql(f"drop database {database}; create database {copy}")
    # The second time replaces what is there.
    for _ in range(2):
        raw_output(server.client(SHELL_OF[dumper], copy), dump)
    assert (contents(server, copy), definitions(server, copy)) == before


@pytest.mark.parametrize("dumper", SHELL_OF)
def test_every_database_moves_to_a_new_server(dumper: str) -> None:
    with start("serve") as old, start("serve") as new:
        raw_output(old.client("mysql", "test"), SCHEMA.encode())
        skipped = ["--ignore-database=mysql"] if dumper == "mariadb-dump" else []
        dump = raw_output(old.client(dumper, "--all-databases", *skipped))
        raw_output(new.client(SHELL_OF[dumper]), dump)
        assert contents(new, "test") == contents(old, "test")


def test_mysql_restores_copra_and_copra_restores_mysql(
    server: Server, mysql: RealMysql, database: str
) -> None:
    raw_output(server.client("mysql", database), SCHEMA.encode())
    before = contents(server, database), definitions(server, database)
    hosts: list[Server | RealMysql] = [server, mysql]
    for source, target in [hosts, hosts[::-1]]:
        dump = raw_output(source.client("mysqldump", "--databases", database))
        raw_output(source.client("mysql", f"-edrop database {database}"))
        raw_output(target.client("mysql"), dump)
        assert (contents(target, database), definitions(target, database)) == before


@pytest.mark.parametrize(
    "option", ["--lock-tables", "--single-transaction", "--lock-all-tables"]
)
def test_a_dump_is_consistent_under_writes(
    server: Server, database: str, option: str
) -> None:
    tables = [f"t{number}" for number in range(4)]
    writer = server.connect(database)
    for table in tables:
        query(writer, f"create table {table} (id int primary key, n int)")
        query(writer, f"insert into {table} values (1, 0)")
    stop, commits = threading.Event(), [0]

    def count_in_every_table() -> None:
        while not stop.is_set():
            try:
                query(writer, "begin")
                for table in tables:
                    query(writer, f"update {table} set n = n + 1")
                query(writer, "commit")
                commits[0] += 1
            except pymysql.OperationalError as error:
                assert error.args[0] == DEADLOCK

    def counts_in_a_dump() -> set[bytes]:
        seen = commits[0]
        wait_until(lambda: commits[0] > seen or writing.done())
        lines = raw_output(server.client("mysqldump", option, database)).splitlines()
        counts = [line.split(b",")[1] for line in lines if line.startswith(b"INSERT")]
        assert len(counts) == len(tables)
        return set(counts)

    with writer, ThreadPoolExecutor() as pool:
        writing = pool.submit(count_in_every_table)
        try:
            dumps = [counts_in_a_dump() for _ in range(3)]
        finally:
            stop.set()
        writing.result()
    assert [len(counts) for counts in dumps] == [1, 1, 1]
    assert len(set.union(*dumps)) == 3


@pytest.mark.skipif(not CHINOOK.exists(), reason=f"there is no {CHINOOK}")
def test_chinook(server: Server, mysql: RealMysql) -> None:
    script = gzip.decompress(CHINOOK.read_bytes())
    raw_output(mysql.client("mysql"), script)
    original = contents(mysql, "Chinook"), definitions(mysql, "Chinook")
    assert original[0]["Track"].total() == 3503

    raw_output(server.client("mysql"), script)
    assert (contents(server, "Chinook"), definitions(server, "Chinook")) == original
    dump = raw_output(server.client("mysqldump", "--databases", "Chinook"))
    raw_output(mysql.client("mysql", "-edrop database Chinook"))
    raw_output(mysql.client("mysql"), dump)
    assert contents(mysql, "Chinook") == original[0]


def test_an_old_dump(server: Server, mysql: RealMysql) -> None:
    raw_output(mysql.client("mysql"), old_dump.DUMP)
    expected = contents(mysql, "forum")
    assert expected["active"] == {("Søren Ålund", 2): 1}
    blobs = {row[5] for row in expected["uploads"]}
    assert blobs == {old_dump.EVERY_BYTE, old_dump.LOOKS_LIKE_TEXT}

    raw_output(server.client("mysql"), old_dump.DUMP)
    assert contents(server, "forum") == expected
    for charset in ["utf8mb4", "latin1"]:
        options = [f"--default-character-set={charset}", "--databases", "forum"]
        dump = raw_output(server.client("mysqldump", *options))
        hosts: list[Server | RealMysql] = [mysql, server]
        for host in hosts:
            raw_output(host.client("mysql", "-edrop database forum"))
            raw_output(host.client("mysql"), dump)
            assert contents(host, "forum") == expected


@pytest.mark.parametrize(
    ("statement", "feature"),
    [
        (
            """/*!50003 CREATE*/ /*!50017 DEFINER=`root`@`localhost`*/
            /*!50003 TRIGGER x BEFORE INSERT ON t FOR EACH ROW SET NEW.a = 1 */""",
            "trigger",
        ),
        ("CREATE DEFINER=`root`@`localhost` PROCEDURE p() SELECT 1", "procedure"),
        ("CREATE DEFINER=`root`@`%` FUNCTION f() RETURNS int RETURN 1", "function"),
        ("CREATE TABLE t (a text, FULLTEXT KEY a (a)) ENGINE=MyISAM", "fulltext"),
        ("CREATE TABLE t (a geometry NOT NULL, SPATIAL KEY a (a))", "spatial"),
    ],
)
def test_what_copra_lacks_is_refused_by_name(
    server: Server, statement: str, feature: str
) -> None:
    refusal = run(server.client("mysql", "test"), statement).stderr
    assert "ERROR 1235" in refusal
    assert feature in refusal.lower().replace("-", "").partition("support")[2]
