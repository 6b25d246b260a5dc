"""Freezes collation weights by asking a MySQL 8.4 server for WEIGHT_STRING of every character.

Usage: collation_weights.py OUTPUT_DIRECTORY MYSQL_CLIENT [CLIENT_ARGUMENT...]

The weights of the `uca*` tables come from the Unicode Collation Algorithm's default table
(versions 4.0.0, 5.2.0 and 9.0.0), copyright Unicode, Inc., under the Unicode licence.
They are part of Copra's disk format, so run this to check the files, not to update them.

A file is a list of runs that cover code points from zero. A run is LEB128 numbers: how many
code points it covers, `2 * number of weights + step`, and its first code point's weights.
From one code point to the next, the last weight grows by `step`.
"""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

Weights = tuple[int, ...]

CODE_POINTS = 0x110000
SURROGATES = range(0xD800, 0xE000)


@dataclass
class Run:
    first: Weights
    count: int = 1
    step: int = 0

    def extend(self, weights: Weights) -> bool:
        for step in (0, 1) if self.count == 1 else (self.step,):
            last = tuple(weight + step * self.count for weight in self.first[-1:])
            if weights == self.first[:-1] + last:
                self.count += 1
                self.step = step
                return True
        return False


def ask(client: list[str], collation: str, limit: int) -> list[Weights]:
    """The weights of each code point below `limit`."""
    charset = collation.split("_")[0]
    character = f"CONVERT(CHAR(point USING utf32) USING {charset}) COLLATE {collation}"
    query = f"""
        SET cte_max_recursion_depth = 5000;
        WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 4351)
        SELECT point, HEX(WEIGHT_STRING({character}))
        FROM (SELECT page.i * 256 + cell.i AS point FROM n page, n cell
              WHERE cell.i < 256 AND page.i * 256 < {limit}) points
        WHERE point NOT BETWEEN {SURROGATES[0]} AND {SURROGATES[-1]}"""
    output = subprocess.check_output([*client, "-BN", "-e", query], text=True)
    digits = 2 if charset == "latin1" else 4
    table: list[Weights] = [()] * limit
    for line in output.splitlines():
        point, text = line.split("\t")
        starts = range(0, len(text), digits)
        table[int(point)] = tuple(int(text[at : at + digits], 16) for at in starts)
    return table


def level(weights: Weights, number: int) -> Weights:
    """One level of a weight string, whose levels are separated by zeros."""
    levels: list[list[int]] = [[], [], []]
    current = 0
    for weight in weights:
        if weight == 0:
            current += 1
        else:
            levels[current].append(weight)
    return tuple(levels[number])


def encode(table: list[Weights]) -> bytes:
    runs: list[Run] = []
    for weights in table:
        if not runs or not runs[-1].extend(weights):
            runs.append(Run(weights))
    out = bytearray()
    for run in runs:
        for number in (run.count, 2 * len(run.first) + run.step, *run.first):
            while number >= 0x80:
                out.append(number & 0x7F | 0x80)
                number >>= 7
            out.append(number)
    return bytes(out)


def main() -> None:
    directory, client = Path(sys.argv[1]), sys.argv[2:]

    def save(name: str, table: list[Weights]) -> None:
        (directory / f"{name}.bin").write_bytes(encode(table))

    # The last run of a table also covers every code point after it.
    save("general", ask(client, "utf8mb4_general_ci", 0x10100))
    save("uca400", ask(client, "utf8mb4_unicode_ci", 0x10100))
    save("latin1_swedish", ask(client, "latin1_swedish_ci", 0x2200))
    save("latin1_general", ask(client, "latin1_general_ci", 0x2200))
    uca900 = ask(client, "utf8mb4_0900_as_cs", CODE_POINTS)
    for number, name in enumerate(("primary", "secondary", "tertiary")):
        save(f"uca900_{name}", [level(weights, number) for weights in uca900])
    save("uca520", ask(client, "utf8mb4_unicode_520_ci", CODE_POINTS))


if __name__ == "__main__":
    main()
