"""SQLite's sqllogictest corpus and the MySQL pitfalls, if they lie beside the checkout."""

import re
import sys
from pathlib import Path

import pytest
from servers import FULL, HOST, ROOT, Server, run

SUITE = ROOT.parent / "shared" / "conformance"
CORPUS = SUITE / "sqllogictest"
# Of the files that load quickly.
SAMPLE = ["select[123]", "random-*", "index-view-*"]
SAMPLED_QUERIES = 300

pytestmark = pytest.mark.skipif(not SUITE.is_dir(), reason=f"there is no {SUITE}")


def check(server: Server, files: list[Path], *options: str) -> tuple[int, int]:
    """Return how many records passed and how many failed."""
    runner = [sys.executable, str(SUITE / "slt.py"), f"--host={HOST}"]
    done = run([*runner, f"--port={server.mysql_port}", *options, *map(str, files)])
    print(done.stdout, done.stderr)
    counts = re.search(r"(\d+) passed, (\d+) failed", done.stdout)
    assert counts is not None
    # A file that is cut short would hide its other records from the counts.
    assert "connection lost" not in done.stdout
    return int(counts[1]), int(counts[2])


def test_the_corpus(server: Server) -> None:
    skip = f"--skip={CORPUS / 'mysql-disagrees.txt'}"
    if FULL:
        passed, failed = check(server, sorted(CORPUS.glob("*.test.gz")), skip)
        assert failed * 1000 <= passed + failed
    else:
        files = [file for name in SAMPLE for file in CORPUS.glob(f"{name}.test.gz")]
        passed, failed = check(server, files, skip, f"--max-queries={SAMPLED_QUERIES}")
        assert failed == 0
    assert passed > 0


def test_the_pitfalls(server: Server) -> None:
    passed, failed = check(server, [SUITE / "pitfalls.slt"])
    assert passed > 0
    assert failed == 0
