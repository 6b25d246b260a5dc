"""Each module has a server of its own, and each test can have a database."""

import itertools
from collections.abc import Iterator

import pytest
from servers import Server, query, start

NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    with start("serve") as started:
        yield started


@pytest.fixture
def database(server: Server) -> str:
    name = f"db_{next(NUMBERS)}"
    with server.connect() as connection:
        query(connection, f"create database {name}")
    return name
