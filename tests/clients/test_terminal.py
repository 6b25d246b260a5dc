"""`copra sql` and `copra import` on a pseudo-terminal."""

import os
import pty
import select
import subprocess
import termios
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from servers import COPRA, Server, start

PATIENCE_SECONDS = 60
PROMPT = "copra> "
CTRL_C, CTRL_D, BACKSPACE, UP = "\x03", "\x04", "\x7f", "\x1b[A"


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    with start("serve") as started:
        yield started


@dataclass
class Terminal:
    keyboard: int
    process: subprocess.Popen[bytes]
    unread: bytes = b""

    def press(self, keys: str, *expected: str) -> None:
        """Type, and read the screen until each expected text has appeared in turn."""
        os.write(self.keyboard, keys.encode())
        for text in expected:
            while text.encode() not in self.unread:
                ready = select.select([self.keyboard], [], [], PATIENCE_SECONDS)[0]
                assert ready, (text, self.unread)
                self.unread += os.read(self.keyboard, 4096)
            self.unread = self.unread.partition(text.encode())[2]

    def run(self, statement: str, *expected: str) -> None:
        self.press(f"{statement}\r", *expected, PROMPT)


@contextmanager
def terminal(server: Server, home: Path, *arguments: str) -> Iterator[Terminal]:
    keyboard, screen = pty.openpty()
    termios.tcsetwinsize(screen, (24, 120))
    process = subprocess.Popen(
        [COPRA, *arguments, "--addr", server.grpc_addr],
        # As its controlling terminal, which turns Ctrl-C into a signal.
        preexec_fn=lambda: os.login_tty(screen),  # noqa: PLW1509
        env={"HOME": str(home), "TERM": "xterm"},
    )
    try:
        yield Terminal(keyboard, process)
    finally:
        process.kill()
        process.wait()
        os.close(screen)
        os.close(keyboard)


@pytest.fixture
def shell(server: Server, tmp_path: Path) -> Iterator[Terminal]:
    with terminal(server, tmp_path, "sql") as opened:
        opened.press("", PROMPT)
        yield opened


def test_editing_and_history(server: Server, shell: Terminal, tmp_path: Path) -> None:
    shell.press("select 6 *\r", "    -> ")
    shell.run(f"8{BACKSPACE}7 as n;", "| 42 |", " sec)")
    shell.run("selec;", "ERROR 1064")
    shell.run(UP * 2, "| 42 |")
    shell.press("select 'unfinished\r", "    -> ")
    shell.press(CTRL_C, PROMPT)
    shell.press("create user someone identified by\r", "    -> ")
    shell.run("'hunter2';", "Query OK")
    shell.press(CTRL_D)
    assert shell.process.wait(PATIENCE_SECONDS) == 0

    history = tmp_path / ".copra_history"
    assert "hunter2" not in history.read_text()
    assert history.stat().st_mode & 0o077 == 0
    with terminal(server, tmp_path, "sql") as later:
        later.press("", PROMPT)
        later.run(UP, "| 42 |")


def test_completion(shell: Terminal) -> None:
    shell.run("create table zebras (stripe_count int, `hoof size` int);", "Query OK")
    shell.run("insert into zeb\t values (70, 9);", "1 row affected")
    shell.run("SELE\t stri\t + z.hoo\t as n from zeb\t z;", "| 79 |")


def test_ctrl_c_cancels_the_statement_and_keeps_the_session(shell: Terminal) -> None:
    endless = ", ".join(f"information_schema.collations t{n}" for n in range(12))
    shell.run("create table kept (id int);", "Query OK")
    shell.run("begin; insert into kept values (4242);", "1 row affected")
    shell.press(f"do 0; select sum(rand()) from {endless}; rollback;\r", "Query OK")
    shell.press(CTRL_C, "ERROR 1317", PROMPT)
    shell.run("select * from kept;", "| 4242 |")
    shell.press("exit\r", "rolled back")


def test_a_lost_session_is_replaced(shell: Terminal) -> None:
    shell.run("create database other; use other;", "Query OK", "Query OK")
    shell.run("kill connection_id();", "ERROR")
    shell.run("do 0;", "This is a new session")
    shell.run("select database();", "| other ")


def test_a_batch_shows_its_progress(server: Server, shell: Terminal) -> None:
    server.mysql("create table pages (id int primary key, n int)")
    server.mysql("insert into pages values (1, 0), (2, 0), (3, 0), (4, 0)")
    with terminal(server, Path("/nonexistent"), "sql") as holder:
        holder.press("", PROMPT)
        holder.run("begin; update pages set n = 1 where id = 4;", "1 row affected")
        shell.press("batch on id limit 1 update pages set n = 2;\r", "3/4 pages [==")
        holder.run("rollback;", "Query OK")
    shell.press("", " sec)", PROMPT)
    assert server.rows("select sum(n) from pages") == [["8"]]


def test_an_import_shows_its_progress(server: Server, tmp_path: Path) -> None:
    server.mysql("create table imported (id int)")
    file = tmp_path / "ids.csv"
    file.write_text("id\n1\n2\n")
    with terminal(server, tmp_path, "import", "-t", "imported", str(file)) as running:
        running.press("", "100%", "Loaded 2 rows")
