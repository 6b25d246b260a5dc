"""Page through a large table with `mysql` and `grpcurl`, checking every answer."""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from servers import FULL, Server, start

ROWS, PAGE = (1_998_985, 50_000) if FULL else (39_979, 1_000)
ROWS_PER_INSERT = 5_000
CONNECTIONS = 4
PAGING = f"""
select min(t.serialno) as start_key, max(t.serialno) as end_key, count(*) as page_size
from (select *, row_number () over (order by serialno) as row_num from tmp_loan) t
group by floor((t.row_num - 1) / {PAGE}) order by start_key"""
TOTALS = "select count(1), sum(businesssum) from tmp_loan"


@dataclass(frozen=True)
class Loans:
    server: Server
    keys: list[int]
    total: int

    def pages(self) -> list[list[int]]:
        return [self.keys[first : first + PAGE] for first in range(0, ROWS, PAGE)]

    def check_pages(self, rows: list[list[str]]) -> None:
        expected = [[page[0], page[-1], len(page)] for page in self.pages()]
        assert len(expected) == 40
        assert [[int(cell) for cell in row] for row in rows] == expected


@contextmanager
def timed(what: str) -> Iterator[None]:
    started = time.monotonic()
    yield
    print(f"\n{what}: {time.monotonic() - started:.2f} s", end="")


def operators(plan: list[list[str]]) -> list[tuple[str, str]]:
    """Each operator's name, without its number and tree lines, and its task."""
    return [(row[0].strip("│├└─ ").rpartition("_")[0], row[2]) for row in plan]


@pytest.fixture(scope="module", params=["serve", "playground"])
def server(request: pytest.FixtureRequest) -> Iterator[Server]:
    with start(request.param) as started:
        yield started


@pytest.fixture(scope="module")
def loans(server: Server) -> Loans:
    generator = random.Random(1)
    keys = sorted(generator.sample(range(200_000_000, 200_000_000 + 2 * ROWS), ROWS))
    sums = [generator.randrange(1_000, 6_000) for _ in keys]
    names = [first + last for first in "王李张刘" for last in ("伟", "芳", "秀英")]
    values = [
        f"({key},'{generator.choice(names)}',{amount})"
        for key, amount in zip(keys, sums, strict=True)
    ]
    inserts = [
        f"insert into tmp_loan values {','.join(values[i : i + ROWS_PER_INSERT])};\n"
        for i in range(0, ROWS, ROWS_PER_INSERT)
    ]
    server.mysql("""create table tmp_loan (
        serialno int(11) not null primary key,
        name varchar(40) not null default '',
        businesssum int(10) not null default 0)""")
    with timed(f"load {ROWS} rows"):
        server.mysql("".join(inserts))
    return Loans(server, keys, sum(sums))


def test_the_plans_of_a_small_table(server: Server) -> None:
    server.mysql("create table test (id int primary key, name varchar(20))")
    insert = server.rows("explain insert into test values(1,'a')")
    assert operators(insert) == [("Insert", "root")]

    scan = server.rows("explain select * from test")
    assert operators(scan) == [("TableReader", "root"), ("TableFullScan", "cop[kv]")]
    assert scan[1][1:] == [
        "10000.00",
        "cop[kv]",
        "table:test",
        "keep order:false, stats:pseudo",
    ]
    assert server.grpc_rows("explain select * from test") == scan

    grouped = "explain select name, count(*) from test where name > 'a' group by name"
    pushed = {("Selection", "cop[kv]"), ("HashAgg", "cop[kv]")}
    assert pushed <= set(operators(server.rows(grouped)))


def test_paging_and_updating(loans: Loans) -> None:
    server = loans.server
    with timed("count and sum"):
        assert server.rows(TOTALS) == [[str(ROWS), str(loans.total)]]
    with timed("paging query"):
        loans.check_pages(server.rows(PAGING))
    loans.check_pages(server.grpc_rows(PAGING))
    assert server.grpc_rows(TOTALS) == server.rows(TOTALS)

    def between(page: list[int]) -> str:
        return f"where serialno between {page[0]} and {page[-1]}"

    page = loans.pages()[7]
    select = f"select serialno from tmp_loan {between(page)}"
    assert ("TableRangeScan", "cop[kv]") in operators(server.rows(f"explain {select}"))
    for rows in (server.rows(select), server.grpc_rows(select)):
        assert sorted(int(row[0]) for row in rows) == page

    def update(page: list[int]) -> None:
        sql = f"update tmp_loan set businesssum = 6666 {between(page)}"
        report = f"Rows matched: {len(page)}  Changed: {len(page)}  Warnings: 0"
        assert report in server.mysql(sql, "-vv")

    with timed("update every page"), ThreadPoolExecutor(CONNECTIONS) as pool:
        list(pool.map(update, loans.pages()))
    with timed("count and sum after the update"):
        assert server.rows(TOTALS) == [[str(ROWS), str(6666 * ROWS)]]
    with timed("paging query after the update"):
        loans.check_pages(server.rows(PAGING))


def test_the_slower_recipe(loans: Loans) -> None:
    server = loans.server
    server.mysql("""
        create table t (id int primary key, pad varchar(40));
        insert into t select serialno, name from tmp_loan order by serialno limit 30000;
        begin;
        update t set pad='new_value' where id in (select id from t order by id limit 10000,10000);
        commit;""")
    changed = server.rows("select id from t where pad = 'new_value' order by id")
    assert [int(row[0]) for row in changed] == loans.keys[10_000:20_000]
