"""Clients that are programs of their own: JDBC, sysbench and Rust's `sqlx`."""

import os
import re
from pathlib import Path

import pytest
from servers import HOST, Server, output

HERE = Path(__file__).parent
JDBC_DRIVER = "/usr/share/java/mariadb-java-client.jar"


@pytest.mark.parametrize(
    "option",
    [
        "useServerPrepStmts=false",
        "useServerPrepStmts=true",
        "rewriteBatchedStatements=true",
    ],
)
def test_jdbc(server: Server, database: str, option: str) -> None:
    url = f"jdbc:mariadb://{HOST}:{server.mysql_port}/{database}?user=root&{option}"
    java = ["java", "-Dfile.encoding=UTF-8", "-cp", JDBC_DRIVER]
    assert output([*java, str(HERE / "Jdbc.java"), url]) == "done\n"


def test_sysbench(server: Server, database: str) -> None:
    rows, events = 200, 60
    sysbench = [
        "sysbench",
        "oltp_read_write",
        f"--mysql-host={HOST}",
        f"--mysql-port={server.mysql_port}",
        "--mysql-user=root",
        f"--mysql-db={database}",
        "--tables=2",
        f"--table-size={rows}",
        "--rand-seed=1",
    ]
    output([*sysbench, "prepare"])
    report = output([*sysbench, "--threads=4", "--time=0", f"--events={events}", "run"])
    assert re.search(rf"transactions: +{events} ", report), report

    # Each transaction deletes a row and inserts it again.
    for table in [f"{database}.sbtest1", f"{database}.sbtest2"]:
        ids = server.rows(f"select count(*), min(id), max(id) from {table}")
        assert ids == [[str(rows), "1", str(rows)]]
        server.mysql(f"admin check table {table}")
    output([*sysbench, "cleanup"])
    assert server.rows(f"show tables from {database}") == []


def test_sqlx(server: Server, database: str) -> None:
    url = f"mysql://root@{HOST}:{server.mysql_port}/{database}"
    built = HERE / "sqlx/target/debug/copra-sqlx-check"
    assert output([os.environ.get("COPRA_SQLX_BIN", str(built)), url]) == "done\n"
