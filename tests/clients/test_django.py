"""Django's stock applications, an application's migrations, and the ORM."""

import datetime
import io
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import django
import pymysql
import pytest
from django.apps import apps
from django.conf import settings
from django.contrib import auth
from django.core.management import call_command
from django.db import IntegrityError, connection, transaction
from django.db.models import Avg, Count, Exists, F, OuterRef, Q, Subquery, Sum, Window
from django.db.models.functions import ExtractYear, Rank, TruncMonth, Upper
from servers import HOST, Server

STOCK = ["admin", "auth", "contenttypes", "flatpages", "redirects", "sessions", "sites"]
NOON = datetime.datetime(2024, 2, 29, 12, tzinfo=datetime.UTC)


def manage(*arguments: str) -> str:
    printed = io.StringIO()
    call_command(*arguments, stdout=printed)
    return printed.getvalue()


def objects(model: str) -> Any:
    """Models cannot be imported until Django is set up."""
    return apps.get_model(model)._default_manager


@pytest.fixture(scope="module", autouse=True)
def migrated(server: Server) -> Iterator[None]:
    pymysql.install_as_MySQLdb()
    login = {"HOST": HOST, "PORT": server.mysql_port, "USER": "root", "NAME": "test"}
    settings.configure(
        DATABASES={"default": {"ENGINE": "django.db.backends.mysql", **login}},
        DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
        INSTALLED_APPS=[*(f"django.contrib.{name}" for name in STOCK), "library"],
        SECRET_KEY="only a test",
        TIME_ZONE="UTC",
    )
    django.setup()
    manage("migrate")
    yield
    connection.close()


@pytest.fixture
def books() -> Iterator[Any]:
    """Three more books, by two more authors, in a transaction that is rolled back."""
    with transaction.atomic():
        ann, bob = (objects("library.Author").create(name=n) for n in ["Ann", "Bob"])
        for author, title, pages in [
            (ann, "Äpfel", 100),
            (ann, "b", 300),
            (bob, "C", 50),
        ]:
            objects("library.Book").create(
                author=author,
                title=title,
                pages=pages,
                added=NOON,
                reading_time=datetime.timedelta(minutes=pages),
                details={"isbn": pages, "langs": ["en", title]},
            )
        yield objects("library.Book").exclude(title="First").order_by("pages")
        transaction.set_rollback(True)


def titles(found: Any) -> list[str]:
    return [book.title for book in found]


def test_migrations_keep_rows_and_match_the_models() -> None:
    first = objects("library.Book").get()
    assert (first.title, first.pages, first.price) == ("First", 12, 10)
    assert (first.author.name, first.details) == ("Ámos", {})
    assert manage("makemigrations", "--dry-run") == "No changes detected\n"
    assert "No migrations to apply" in manage("migrate")

    inspected = manage("inspectdb", "library_book")
    for line in [
        "author = models.ForeignKey('LibraryAuthor', models.DO_NOTHING)",
        "title = models.CharField(max_length=100, db_comment='As printed')",
        "price = models.DecimalField(max_digits=8, decimal_places=2)",
        "details = models.JSONField()",
        "unique_together = (('author', 'title'),)",
    ]:
        assert line in inspected


def test_users_and_permissions() -> None:
    user = objects("auth.User").create_user("zoë", password="secret")
    group = objects("auth.Group").create(name="editors")
    group.permissions.add(objects("auth.Permission").get(codename="change_book"))
    user.groups.add(group)
    user.save()
    found: Any = auth.authenticate(username="zoë", password="secret")
    assert found.get_all_permissions() == {"library.change_book"}
    assert user.delete()[0] == 2


def test_lookups(books: Any) -> None:
    for condition, expected in [
        (Q(title__startswith="c"), []),
        (Q(title__istartswith="a"), ["Äpfel"]),
        (Q(title__regex="^[a-z]$"), ["b"]),
        (Q(title__iregex="^[a-z]$"), ["C", "b"]),
        (Q(added__year=2024, added__week_day=5, pages__range=(60, 200)), ["Äpfel"]),
        (Q(added__gt=NOON + datetime.timedelta(hours=2) - F("reading_time")), ["b"]),
        (Q(details__isbn__gte=100), ["Äpfel", "b"]),
        (Q(details__langs__1="C"), ["C"]),
        (Q(details__contains={"langs": ["b"]}), ["b"]),
        (Q(details__has_keys=["isbn", "langs"], author__name="bob"), ["C"]),
    ]:
        assert titles(books.filter(condition)) == expected, condition


def test_aggregates_subqueries_and_windows(books: Any) -> None:
    assert books.aggregate(a=Avg("pages"), s=Sum("price")) == {"a": 150, "s": 30}
    own = books.filter(author=OuterRef("pk"))
    authors = objects("library.Author").filter(Exists(own)).order_by("name")
    summary = authors.annotate(
        n=Count("books"), least=Subquery(own.values("title")[:1])
    )
    assert [(a.name, a.n, a.least) for a in summary] == [
        ("Ann", 2, "Äpfel"),
        ("Bob", 1, "C"),
    ]
    months = books.order_by().values(
        month=TruncMonth("added"), year=ExtractYear("added")
    )
    assert list(months.annotate(n=Count("*"))) == [
        {"month": NOON.replace(day=1, hour=0), "year": 2024, "n": 3}
    ]
    rank = Window(Rank(), partition_by="author", order_by="-pages")
    assert titles(books.annotate(rank=rank).filter(rank=1)) == ["C", "b"]


def test_writes(books: Any) -> None:
    book = books.select_related("author").select_for_update(of=["self"]).first()
    book.save()
    book.tags.add(objects("library.Tag").create(label="new"))
    for field, value in [("price", -1), ("author_id", 999), ("pages", None)]:
        with pytest.raises(IntegrityError), transaction.atomic():
            books.update(**{field: value})

    assert books.filter(author__name="Ann").update(title=Upper("title")) == 2
    again = books.model(author=book.author, title="c", pages=1, price=Decimal("2.50"))
    books.bulk_create([again], update_conflicts=True, update_fields=["price"])
    assert [(b.title, b.price) for b in books] == [("C", 2.5), ("ÄPFEL", 10), ("B", 10)]
    assert books.model.tags.through.objects.filter(book__pages=50).delete()[0] == 1
    assert book.author.delete()[0] == 2
    assert titles(books.all()) == ["ÄPFEL", "B"]


def test_flushing_and_migrating_back() -> None:
    manage("flush", "--no-input")
    assert objects("library.Book").count() == 0
    for application in ["library", *STOCK]:
        manage("migrate", application, "zero")
    assert connection.introspection.table_names() == ["django_migrations"]
