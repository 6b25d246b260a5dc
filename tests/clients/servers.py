"""Start the binary that COPRA_BIN names, and reach it with stock clients."""

import getpass
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pymysql

ROOT = Path(__file__).resolve().parents[2]
COPRA = str(ROOT / os.environ.get("COPRA_BIN", "target/debug/copra"))
# Whether to run the long form of each test.
FULL = "COPRA_FULL" in os.environ
TIMEOUT_SECONDS = 1200 if FULL else 120
HOST = "127.0.0.1"
ANY_PORT = f"{HOST}:0"
CLIENT_PORTS = ["--mysql-addr", ANY_PORT, "--grpc-addr", ANY_PORT]


def run(command: list[str], stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=TIMEOUT_SECONDS,
        check=False,
    )


def output(command: list[str], stdin: str = "") -> str:
    """The standard output of a command that must succeed."""
    done = run(command, stdin)
    assert done.returncode == 0, done.stderr
    return done.stdout


def raw_output(command: list[str], stdin: bytes = b"") -> bytes:
    """Like `output`, for dumps, which need not be UTF-8. A complaint is a failure."""
    done = subprocess.run(
        command, input=stdin, capture_output=True, timeout=TIMEOUT_SECONDS, check=False
    )
    assert (done.returncode, done.stderr) == (0, b""), done.stderr
    return done.stdout


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def query(connection: "pymysql.Connection[Any]", sql: str) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return list(cursor.fetchall())


@dataclass(frozen=True)
class Server:
    mysql_port: int
    grpc_addr: str
    dashboard: str

    @staticmethod
    def at(addrs: dict[str, str]) -> "Server":
        mysql_port = int(addrs["mysql"].rpartition(":")[2])
        return Server(mysql_port, addrs["grpc"], f"http://{addrs['http']}/")

    def client(self, program: str, *arguments: str) -> list[str]:
        """The command line of one of MySQL's or MariaDB's own programs."""
        login = ["--no-defaults", f"-h{HOST}", f"-P{self.mysql_port}", "-uroot"]
        return [program, *login, "--default-character-set=utf8mb4", *arguments]

    def connect(self, database: str = "test") -> "pymysql.Connection[Any]":
        return pymysql.connect(
            host=HOST,
            port=self.mysql_port,
            user="root",
            database=database,
            autocommit=True,
        )

    def mysql(self, sql: str, *options: str) -> str:
        return output(self.client("mysql", *options, "test"), sql)

    def rows(self, sql: str) -> list[list[str]]:
        text = self.mysql(sql, "--batch", "--skip-column-names")
        return [line.split("\t") for line in text.splitlines()]

    def grpcurl(self, method: str) -> list[str]:
        """The command line that sends the JSON on its standard input to a method."""
        return ["grpcurl", "-plaintext", "-d", "@", self.grpc_addr, method]

    def grpc_rows(self, sql: str) -> list[list[str]]:
        request = json.dumps({"sql": sql})
        responses = json_objects(output(self.grpcurl(EXECUTE), request))
        rows = [
            row for part in responses if "rows" in part for row in part["rows"]["rows"]
        ]
        return [[str(*value.values()) for value in row["values"]] for row in rows]


EXECUTE = "copra.sql.v1.Sql/Execute"


def json_objects(text: str) -> Iterator[Any]:
    """Split what grpcurl prints: one JSON object after another."""
    decoder, position = json.JSONDecoder(), 0
    while (position := text.find("{", position)) >= 0:
        parsed, position = decoder.raw_decode(text, position)
        yield parsed


@contextmanager
def launch(
    command: str, *flags: str
) -> Iterator[tuple["subprocess.Popen[str]", dict[str, str]]]:
    """Run one server, and give its process and the addresses that it announces."""
    # Leaving this block closes the server's input, which stops it.
    with subprocess.Popen(
        [COPRA, command, "--exit-with-stdin", *flags],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout is not None
        line = process.stdout.readline()
        assert line.startswith(f"copra {command} listening:"), "it did not start"
        yield process, dict(word.split("=") for word in line.split() if "=" in word)


@contextmanager
def start(command: str) -> Iterator[Server]:
    """Run `copra serve` or `copra playground` on ports that the system picks."""
    with (
        tempfile.TemporaryDirectory() as data_dir,
        launch(command, "--data-dir", data_dir, *CLIENT_PORTS) as (_, addrs),
    ):
        yield Server.at(addrs)


@dataclass(frozen=True)
class RealMysql:
    socket: Path

    def client(self, program: str, *arguments: str) -> list[str]:
        login = ["--no-defaults", f"--socket={self.socket}", "-uroot"]
        return [program, *login, "--default-character-set=utf8mb4", *arguments]

    def connect(self, database: str) -> "pymysql.Connection[Any]":
        return pymysql.connect(
            unix_socket=str(self.socket), user="root", database=database
        )


@contextmanager
def start_mysql() -> Iterator[RealMysql]:
    """Run a new `mysqld` that listens only on a socket in its own directory."""
    with tempfile.TemporaryDirectory() as directory:
        mysql = RealMysql(Path(directory, "mysql.sock"))
        mysqld = [
            "mysqld",
            "--no-defaults",
            f"--user={getpass.getuser()}",
            f"--datadir={directory}/data",
            f"--log-error={directory}/log",
            "--character-set-server=utf8mb4",
        ]
        output([*mysqld, "--initialize-insecure"])
        alone = ["--skip-networking", "--mysqlx=0", f"--socket={mysql.socket}"]
        with subprocess.Popen([*mysqld, *alone, "--skip-log-bin"]) as process:

            def is_up() -> bool:
                assert process.poll() is None, Path(directory, "log").read_text()
                return run(mysql.client("mysqladmin", "status")).returncode == 0

            try:
                wait_until(is_up)
                yield mysql
            finally:
                process.kill()
