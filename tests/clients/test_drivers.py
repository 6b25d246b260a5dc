"""What `mysql`, `mysqladmin`, `grpcurl` and PyMySQL see of the protocols."""

import datetime
import json
import sys
from decimal import Decimal

import pymysql
import pytest
from servers import (
    EXECUTE,
    HOST,
    ROOT,
    Server,
    json_objects,
    output,
    run,
)


@pytest.mark.parametrize(
    "plugin", ["caching_sha2_password", "mysql_native_password", "sha256_password"]
)
def test_mysql_logs_in_with_any_plugin(server: Server, plugin: str) -> None:
    assert server.mysql("select 1 + 1", "-N", f"--default-auth={plugin}") == "2\n"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["-uother", "-eselect 1"], "ERROR 1045 (28000)"),
        (["-pwrong", "--get-server-public-key", "-eselect 1"], "ERROR 1045 (28000)"),
        (["-eselect 1", "absent"], "ERROR 1049 (42000)"),
        (["-eselect * from t"], "ERROR 1046 (3D000)"),
        (["-eselec 1"], "ERROR 1064 (42000)"),
    ],
)
def test_mysql_shows_errors(server: Server, arguments: list[str], error: str) -> None:
    done = run(server.client("mysql", *arguments))
    assert done.returncode == 1
    assert error in done.stderr


def test_mysql_status_and_mysqladmin(server: Server) -> None:
    status = server.mysql("status")
    assert "-Copra" in status
    assert "Threads: " in status
    assert output(server.client("mysqladmin", "ping")) == "mysqld is alive\n"
    assert output(server.client("mysqladmin", "status")).startswith("Uptime: ")


def test_pymysql_gets_host_types_and_real_transactions(server: Server) -> None:
    row = (
        2**64 - 1,
        Decimal("-12.340"),
        0.1,
        "张三 \\ ' \n",
        b"\x00\xff'",
        datetime.date(2024, 2, 29),
        -datetime.timedelta(hours=30, microseconds=5),
        None,
    )
    with pymysql.connect(
        host=HOST, port=server.mysql_port, user="root", database="test"
    ) as connection:
        cursor = connection.cursor()
        cursor.execute("""create table typed (a bigint unsigned primary key,
            b decimal(12,3), c double, d text, e blob, f date, g time(6), h int)""")
        insert = "insert into typed values (%s, %s, %s, %s, %s, %s, %s, %s)"
        cursor.execute(insert, row)
        connection.rollback()
        assert cursor.execute("select * from typed") == 0
        cursor.execute(insert, row)
        connection.commit()
        cursor.execute("select * from typed")
        assert cursor.fetchall() == (row,)

        with pytest.raises(pymysql.IntegrityError, match="1062"):
            cursor.execute(insert, row)
        with pytest.raises(pymysql.ProgrammingError, match="1064"):
            cursor.execute("select 1; select 2")


def test_grpcurl_finds_the_service_and_its_health(server: Server) -> None:
    grpcurl = ["grpcurl", "-plaintext", server.grpc_addr]
    assert "copra.sql.v1.Sql" in output([*grpcurl, "list"]).split()
    assert "rpc Session" in output([*grpcurl, "describe", "copra.sql.v1.Sql"])
    health = server.grpcurl("grpc.health.v1.Health/Check")
    assert json.loads(output(health, '{"service": "copra.sql.v1.Sql"}')) == {
        "status": "SERVING"
    }


def test_grpcurl_binds_parameters_and_shows_error_numbers(server: Server) -> None:
    request = json.dumps({"sql": "select ? + 1 as n", "params": [{"int_value": 41}]})
    columns, rows, summary = json_objects(output(server.grpcurl(EXECUTE), request))
    assert columns["columns"]["columns"][0]["name"] == "n"
    assert rows == {"rows": {"rows": [{"values": [{"intValue": "42"}]}]}}
    assert summary == {"summary": {"rowsReturned": "1", "database": "test"}}

    failed = run(server.grpcurl(EXECUTE), '{"sql": "select * from absent"}')
    assert failed.returncode != 0
    assert "ERROR 1146 (42S02)" in failed.stderr


def test_the_python_example(server: Server) -> None:
    example = [sys.executable, str(ROOT / "examples" / "client.py"), server.grpc_addr]
    duplicate, rows = output(example).splitlines()
    assert duplicate.startswith("ERROR 1062 (23000): Duplicate entry '1'")
    assert rows == "[[1, '旺财'], [2, None]]"
