from django.db import migrations, models


def big_id() -> "models.BigAutoField[int, int]":
    return models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )


class Migration(migrations.Migration):
    dependencies = (("library", "0001_initial"),)

    operations = (
        migrations.AlterField("Author", "id", big_id()),
        migrations.AlterField("Book", "id", big_id()),
        migrations.AlterField(
            "Author", "name", models.CharField(max_length=80, unique=True)
        ),
        migrations.RenameField("Book", "name", "title"),
        migrations.AlterField(
            "Book",
            "title",
            models.CharField(max_length=100, db_index=True, db_comment="As printed"),
        ),
        migrations.AlterField("Book", "pages", models.BigIntegerField(db_index=True)),
        migrations.RemoveField("Book", "shelf"),
        migrations.AddField(
            "Book",
            "price",
            models.DecimalField(max_digits=8, decimal_places=2, default=10),
        ),
        migrations.AddField("Book", "added", models.DateTimeField(null=True)),
        migrations.AddField("Book", "reading_time", models.DurationField(null=True)),
        migrations.AddField("Book", "details", models.JSONField(default=dict)),
        migrations.CreateModel(
            "Label", [("label", models.SlugField(primary_key=True, serialize=False))]
        ),
        migrations.AddField("Book", "tags", models.ManyToManyField("Label")),
        migrations.RenameModel("Label", "Tag"),
        migrations.AddConstraint(
            "Book",
            models.CheckConstraint(condition=models.Q(price__gte=0), name="fair_price"),
        ),
        migrations.AddConstraint(
            "Book",
            models.UniqueConstraint(fields=["author", "title"], name="one_edition"),
        ),
    )
