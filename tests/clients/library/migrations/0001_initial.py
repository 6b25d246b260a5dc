from typing import Any

from django.db import migrations, models


def add_a_book(apps: Any, _editor: object) -> None:
    author = apps.get_model("library", "Author").objects.create(name="Ámos")
    apps.get_model("library", "Book").objects.create(
        author=author, name="First", pages=12, shelf="A"
    )


class Migration(migrations.Migration):
    operations = (
        migrations.CreateModel(
            "Author",
            [
                ("id", models.AutoField(primary_key=True)),
                ("name", models.CharField(max_length=40)),
                ("born", models.DateField(null=True)),
            ],
        ),
        migrations.CreateModel(
            "Book",
            [
                ("id", models.AutoField(primary_key=True)),
                (
                    "author",
                    models.ForeignKey("library.Author", models.CASCADE, "books"),
                ),
                ("name", models.CharField(max_length=50, db_index=True)),
                ("pages", models.PositiveSmallIntegerField(db_index=True)),
                ("shelf", models.CharField(max_length=1, db_index=True)),
            ],
        ),
        migrations.RunPython(add_a_book, migrations.RunPython.noop),
    )
