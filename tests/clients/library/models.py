from django.db import models


class Author(models.Model):
    name = models.CharField(max_length=80, unique=True)
    born = models.DateField(null=True)


class Tag(models.Model):
    label = models.SlugField(primary_key=True)


class Book(models.Model):
    author = models.ForeignKey(Author, models.CASCADE, related_name="books")
    title = models.CharField(max_length=100, db_index=True, db_comment="As printed")
    pages = models.BigIntegerField(db_index=True)
    price = models.DecimalField(max_digits=8, decimal_places=2, default=10)
    added = models.DateTimeField(null=True)
    reading_time = models.DurationField(null=True)
    details = models.JSONField(default=dict)
    tags = models.ManyToManyField(Tag)

    class Meta:
        constraints = (
            models.CheckConstraint(condition=models.Q(price__gte=0), name="fair_price"),
            models.UniqueConstraint(fields=["author", "title"], name="one_edition"),
        )
