"""SQLAlchemy, and Alembic and pandas on top of it."""

import datetime
import enum
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pandas as pd
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations
from servers import HOST, Server
from sqlalchemy import orm
from sqlalchemy.dialects import mysql
from sqlalchemy.orm import Mapped, mapped_column


class Base(orm.DeclarativeBase):
    pass


class Tier(enum.Enum):
    FREE = 1
    PAID = 2


class Customer(Base):
    __tablename__ = "customer"
    __table_args__ = ({"comment": "Who's buying"},)

    id: Mapped[int] = mapped_column(primary_key=True)
    email: Mapped[str] = mapped_column(sa.String(80), unique=True, comment="Login")
    tier: Mapped[Tier] = mapped_column(server_default="FREE")
    active: Mapped[bool] = mapped_column(server_default="1")
    joined: Mapped[datetime.datetime] = mapped_column(server_default=sa.func.now())
    profile: Mapped[Any] = mapped_column(sa.JSON, nullable=True)
    photo: Mapped[bytes | None]
    notes: Mapped[str | None] = mapped_column(sa.Text(collation="utf8mb4_bin"))
    version: Mapped[int] = mapped_column(sa.SmallInteger)
    purchases: Mapped[list["Purchase"]] = orm.relationship(passive_deletes="all")

    __mapper_args__ = {"version_id_col": version}  # noqa: RUF012


class Purchase(Base):
    __tablename__ = "purchase"
    __table_args__ = (
        sa.CheckConstraint("price >= 0", name="fair_price"),
        sa.UniqueConstraint("customer_id", "item", name="once"),
        sa.Index("by_price", "price", "item"),
    )

    id: Mapped[int] = mapped_column(mysql.BIGINT(unsigned=True), primary_key=True)
    customer_id: Mapped[int] = mapped_column(
        sa.ForeignKey("customer.id", ondelete="CASCADE")
    )
    item: Mapped[str] = mapped_column(sa.String(20))
    price: Mapped[Decimal] = mapped_column(sa.Numeric(12, 3))
    count: Mapped[int] = mapped_column(server_default="5")
    weight: Mapped[float | None] = mapped_column(sa.Double)
    day: Mapped[datetime.date | None] = mapped_column(index=True)


@pytest.fixture(params=["pymysql", "mysqlconnector"])
def engine(
    server: Server, database: str, request: pytest.FixtureRequest
) -> Iterator[sa.Engine]:
    url = f"mysql+{request.param}://root@{HOST}:{server.mysql_port}/{database}"
    made = sa.create_engine(url)
    yield made
    made.dispose()


def fill(engine: sa.Engine) -> None:
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session, session.begin():
        bought = [Purchase(item=item, price=Decimal("1.250")) for item in "ab"]
        session.add(Customer(email="é@x", profile={"tags": ["vip"]}, purchases=bought))


def test_the_orm(engine: sa.Engine) -> None:
    fill(engine)
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        is_vip = Customer.profile[("tags", 0)].as_string() == "vip"
        customer = session.scalars(sa.select(Customer).where(is_vip)).one()
        assert (customer.tier, customer.active, customer.version) == (
            Tier.FREE,
            True,
            1,
        )
        for refused in [
            Customer(email="E@X"),
            Purchase(customer_id=99, item="c", price=1),
        ]:
            with pytest.raises(sa.exc.IntegrityError), session.begin_nested():
                session.add(refused)
        customer.notes = "kept"

        new = mysql.insert(Purchase).values(customer_id=customer.id, item="a", price=2)
        session.execute(new.on_duplicate_key_update(price=new.inserted.price))
        session.commit()
        total = sa.select(sa.func.sum(Purchase.price * Purchase.count))
        assert (session.scalar(total), customer.version) == (Decimal("16.250"), 2)

        session.delete(customer)
        session.commit()
        assert session.scalar(total) is None
    Base.metadata.drop_all(engine)
    assert sa.inspect(engine).get_table_names() == []


def test_reflection(engine: sa.Engine) -> None:
    fill(engine)
    inspector = sa.inspect(engine)
    [key] = inspector.get_foreign_keys("purchase")
    assert (key["name"], key["referred_table"], key["options"]) == (
        "purchase_ibfk_1",
        "customer",
        {"ondelete": "CASCADE"},
    )
    [check] = inspector.get_check_constraints("purchase")
    assert (check["name"], check["sqltext"]) == ("fair_price", "(`price` >= 0)")
    assert inspector.get_table_comment("customer") == {"text": "Who's buying"}
    assert not inspector.has_table("absent")


def test_alembic_finds_only_real_differences(engine: sa.Engine) -> None:
    fill(engine)
    with engine.begin() as connection:
        options = {"compare_type": True, "compare_server_default": True}
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, Base.metadata) == []

        op = Operations(context)
        op.add_column("purchase", sa.Column("extra", sa.Integer, server_default="7"))
        op.alter_column("purchase", "item", type_=sa.String(30), nullable=False)
        op.drop_index("by_price", "purchase")
        op.drop_constraint("purchase_ibfk_1", "purchase", type_="foreignkey")
        found = compare_metadata(context, Base.metadata)
        kinds = {(each[0] if isinstance(each, list) else each)[0] for each in found}
        assert kinds == {"remove_column", "modify_type", "add_index", "add_fk"}

        op.drop_column("purchase", "extra")
        op.alter_column("purchase", "item", type_=sa.String(20), nullable=False)
        op.create_index("by_price", "purchase", ["price", "item"])
        op.create_foreign_key(
            None, "purchase", "customer", ["customer_id"], ["id"], ondelete="CASCADE"
        )
        assert compare_metadata(context, Base.metadata) == []
        items = connection.scalars(sa.select(Purchase.item).order_by(Purchase.item))
        assert items.all() == ["a", "b"]


def test_a_pandas_round_trip(engine: sa.Engine) -> None:
    count = 500
    frame = pd.DataFrame(
        {
            "n": [number * 2**50 for number in range(count)],
            "ratio": [1 / number if number else None for number in range(count)],
            "text": [f"行 {number} ' % \\" for number in range(count)],
            "flag": [number % 3 == 0 for number in range(count)],
            "at": pd.date_range("2024-02-28", periods=count, freq="37min", unit="us"),
        }
    )
    frame.head().to_sql("frame", engine)
    frame[:100].to_sql("frame", engine, if_exists="replace")
    frame[100:].to_sql("frame", engine, if_exists="append", method="multi")

    whole = pd.read_sql("frame", engine, index_col="index").sort_index()
    pd.testing.assert_frame_equal(
        whole.reset_index(drop=True), frame, check_exact=True, check_dtype=False
    )
    long_query = (
        "select flag, count(*) as how_many from frame group by flag order by flag desc"
    )
    assert pd.read_sql(long_query, engine).values.tolist() == [[1, 167], [0, 333]]
