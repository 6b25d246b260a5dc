"""Start the binary that COPRA_BIN names, and reach it with stock clients."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
COPRA = str(ROOT / os.environ.get("COPRA_BIN", "target/debug/copra"))
# Whether to run the long form of each test.
FULL = "COPRA_FULL" in os.environ
TIMEOUT_SECONDS = 1200
HOST = "127.0.0.1"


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


@dataclass(frozen=True)
class Server:
    mysql_port: int
    grpc_addr: str

    def client(self, program: str, *arguments: str) -> list[str]:
        """The command line of one of MySQL's own programs."""
        login = ["--no-defaults", f"-h{HOST}", f"-P{self.mysql_port}", "-uroot"]
        return [program, *login, "--default-character-set=utf8mb4", *arguments]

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
def start(command: str) -> Iterator[Server]:
    """Run `copra serve` or `copra playground` on ports that the system picks."""
    ports = ["--mysql-addr", f"{HOST}:0", "--grpc-addr", f"{HOST}:0"]
    with (
        tempfile.TemporaryDirectory() as data_dir,
        # Leaving this block closes the server's input, which stops it.
        subprocess.Popen(
            [COPRA, command, "--data-dir", data_dir, "--exit-with-stdin", *ports],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process,
    ):
        assert process.stdout is not None
        line = process.stdout.readline()
        assert line.startswith(f"copra {command} listening:"), "it did not start"
        addrs = dict(word.split("=") for word in line.split() if "=" in word)
        yield Server(int(addrs["mysql"].rpartition(":")[2]), addrs["grpc"])
