"""Talk to Copra over gRPC.

pip install grpcio grpcio-tools
python examples/client.py 127.0.0.1:4001
"""

import sys
from pathlib import Path
from typing import Any

import grpc

# Compiles the contract on the fly. A larger program would generate stubs with protoc.
sys.path.append(str(Path(__file__).resolve().parents[1] / "proto" / "proto"))
messages, services = grpc.protos_and_services("sql.proto")


def native(value: Any) -> object:
    """Turn a `Value` into None, int, float, bytes or str."""
    kind = value.WhichOneof("kind")
    return None if kind == "null_value" else getattr(value, kind)


def execute(stub: Any, sql: str, *params: dict[str, object]) -> list[list[object]]:
    """Run one statement and gather its rows, which arrive in pieces."""
    responses = stub.Execute(messages.ExecuteRequest(sql=sql, params=params))
    rows = (row for response in responses for row in response.rows.rows)
    return [[native(value) for value in row.values] for row in rows]


def main(address: str) -> None:
    with grpc.insecure_channel(address) as channel:
        stub = services.SqlStub(channel)
        execute(stub, "create table py_pets (id int primary key, name varchar(20))")
        insert = "insert into py_pets values (?, ?)"
        execute(stub, insert, {"int_value": 1}, {"string_value": "旺财"})
        execute(stub, insert, {"int_value": 2}, {"null_value": True})
        try:
            execute(stub, insert, {"int_value": 1}, {"string_value": "twin"})
        except grpc.RpcError as error:
            print(error.details())
        print(execute(stub, "select id, name from py_pets order by id"))
        execute(stub, "drop table py_pets")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:4001")
