"""The `mysql` and `mariadb` shells, and the small tools that come with them."""

import os
import pty
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest
from servers import TIMEOUT_SECONDS, Server, output, query, raw_output, run, wait_until

SHELLS = ["mysql", "mariadb"]


@pytest.mark.parametrize("shell", SHELLS)
def test_a_script(server: Server, database: str, shell: str) -> None:
    script = f"""-- only a comment
        use {database}
        create table pets (id int primary key, name varchar(5));
        insert into pets values (1, '旺财'), (2, 'Rex');
        update pets set name = 'Rex';
        insert ignore into pets values (3, 'too long');
        delimiter //
        select name from pets where id = 3; select count(*) as n from pets//
        status
    """
    shown = output(server.client(shell, "-vvv", "--show-warnings"), script)
    for expected in [
        "Records: 2  Duplicates: 0  Warnings: 0",
        "Rows matched: 2  Changed: 1  Warnings: 0",
        "Warning (Code 1265): Data truncated for column 'name' at row 1",
        "| too l |",
        "| 3 |",
        f"Current database:\t{database}",
    ]:
        assert expected in shown


@pytest.mark.parametrize("shell", SHELLS)
def test_completion_and_ctrl_c(
    server: Server, database: str, shell: str, tmp_path: Path
) -> None:
    watcher = server.connect(database)
    query(watcher, "create table long_table_name (long_column_name int default 42)")
    query(watcher, "insert into long_table_name values ()")
    keyboard, terminal = pty.openpty()
    unread = b""

    def expect(text: str) -> None:
        nonlocal unread
        while text.encode() not in unread:
            assert select.select([keyboard], [], [], TIMEOUT_SECONDS)[0], unread
            unread += os.read(keyboard, 4096)
        unread = unread.partition(text.encode())[2]

    process = subprocess.Popen(
        server.client(shell, "--prompt=ready>", database),
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        env={"HOME": str(tmp_path), "TERM": "xterm", "PATH": os.environ["PATH"]},
    )
    os.close(terminal)
    try:
        expect("ready>")
        os.write(keyboard, b"select long_c\t from long_table_name;\r")
        expect(" 42 |")
        expect("ready>")
        os.write(keyboard, b"select sleep(100000);\r")
        sleeping = (
            "select 1 from information_schema.processlist"
            " where info like 'select sleep%'"
        )
        wait_until(lambda: query(watcher, sleeping))
        process.send_signal(signal.SIGINT)
        expect("ready>")
        assert not query(watcher, sleeping)
        os.write(keyboard, b"exit\r")
        assert process.wait(TIMEOUT_SECONDS) == 0
    finally:
        process.kill()
        os.close(keyboard)
        watcher.close()


@pytest.mark.parametrize("program", ["mysqladmin", "mariadb-admin"])
def test_administration(server: Server, database: str, program: str) -> None:
    def admin(*arguments: str) -> str:
        return output(server.client(program, *arguments))

    assert "-Copra" in admin("version")
    assert re.search(rf"\| port +\| {server.mysql_port} ", admin("variables"))
    assert "| Threads_connected " in admin("extended-status")
    assert admin("flush-tables", "flush-privileges", "flush-status", "flush-logs") == ""
    admin("create", f"{database}_made")
    assert "dropped" in admin("--force", "drop", f"{database}_made")

    with server.connect(database) as idle:
        [(idle_id,)] = query(idle, "select connection_id()")

        def listed() -> list[list[str]]:
            lines = admin("processlist").splitlines()
            rows = [line.replace("|", " ").split() for line in lines]
            return [row[1:5] for row in rows if row[0] == str(idle_id)]

        assert listed() == [["root", "localhost", database, "Sleep"]]
        admin("kill", str(idle_id))
        wait_until(lambda: not listed())
    unknown = run(server.client(program, "kill", str(idle_id)))
    assert f"Unknown thread id: {idle_id}" in unknown.stderr


def test_show_check_and_import(server: Server, database: str, tmp_path: Path) -> None:
    server.mysql(f"create table {database}.pets (id int primary key, name text)")
    (tmp_path / "pets.txt").write_text("1\tRex\n2\t\\N\n")
    load = server.client("mysqlimport", "--local", database, str(tmp_path / "pets.txt"))
    assert "Records: 2  Deleted: 0  Skipped: 0" in output(load)

    counted = output(
        server.client("mysqlshow", "--count", f"{database[:2]}\\_{database[3:]}")
    )
    assert ["pets", "2", "2"] in [
        line.replace("|", " ").split() for line in counted.splitlines()
    ]
    for action in ["--check", "--analyze", "--optimize"]:
        report = output(server.client("mysqlcheck", action, database))
        assert report.split()[0] == f"{database}.pets"
        assert report.split()[-1] == "OK"


@pytest.mark.parametrize("shell", SHELLS)
def test_a_latin1_script(server: Server, database: str, shell: str) -> None:
    script = """set names latin1;
        create table café (crème varchar(9), e enum('€', 'ÿ'), b blob);
        insert into café values ('Ã©té', '€', 'Ã©ÿ'), (_utf8mb4'Ã©', 'ÿ', _binary'Ã©');
        select crème, e, b from café order by e;
    """
    shown = raw_output(server.client(shell, database), script.encode("cp1252"))
    assert shown.decode("cp1252") == "crème\te\tb\nÃ©té\t€\tÃ©ÿ\né\tÿ\tÃ©\n"
    with server.connect(database) as connection:
        assert query(connection, "select * from café order by e") == [
            ("Ã©té", "€", b"\xc3\xa9\xff"),
            ("é", "ÿ", b"\xc3\xa9"),
        ]
