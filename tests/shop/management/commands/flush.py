"""Empties the database after each test, in place of Django's command, which took a fifth of the tests' time.

Django's also deletes the permissions and content types, and then creates them again. No test changes them.
"""

from django.core.management.commands import flush
from django.db import connections, transaction

KEPT = {"auth_permission", "django_content_type"}


class Command(flush.Command):
    def handle(self, database, **options):
        connection = connections[database]
        tables = set(connection.introspection.django_table_names(only_existing=True)) - KEPT
        with transaction.atomic(database), connection.cursor() as cursor:
            for table in tables:
                cursor.execute(f"DELETE FROM {connection.ops.quote_name(table)}")
