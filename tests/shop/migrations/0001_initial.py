import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = [migrations.swappable_dependency(settings.AUTH_USER_MODEL)]

    operations = [
        migrations.CreateModel(
            name="Order",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("item", models.CharField(max_length=50)),
                (
                    "status",
                    models.CharField(choices=[("open", "Open"), ("paid", "Paid")], default="open", max_length=10),
                ),
                ("total", models.DecimalField(decimal_places=2, default=0, max_digits=8)),
                ("placed", models.DateTimeField(auto_now_add=True)),
                ("internal_note", models.TextField(blank=True)),
                ("owner", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to=settings.AUTH_USER_MODEL)),
            ],
        )
    ]
