"""Fast versions of the few SQL statements that every step runs.

Building them through the ORM and sending them one by one would take most of a step's time. Here the SQL is generated
once from the models, and a transaction's writes are sent together.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, connections, models
from psycopg.adapt import Transformer

Row = TypeVar("Row", bound=models.Model)
_KEY: Any = models.UUIDField()
Statement = tuple[str, list[Any]]
_INTEGERS = ("IntegerField", "BigIntegerField", "PositiveIntegerField", "PositiveSmallIntegerField")
# Most of a step's 150 values are of a type that their field would not change, so the field is not asked.
_UNCHANGED: dict[type, type] = {models.CharField: str, models.BooleanField: bool, models.FloatField: float}
_UNCHANGED |= {getattr(models, name): int for name in _INTEGERS}


def can_join(database: Any) -> bool:
    """Whether the database takes several statements in one message."""
    return bool(database.vendor == "postgresql" and not database.settings_dict["OPTIONS"].get("server_side_binding"))


def send(statements: Sequence[Statement], *, fetch: bool = False) -> list[Any]:
    """Run the statements, in one round trip where the database allows. With `fetch`, return the last one's rows."""
    database = connections[DEFAULT_DB_ALIAS]
    together = can_join(database)
    with database.cursor() as cursor:
        if together and len(statements) > 1:
            with database.wrap_database_errors:
                text = _joined(statements, _quoting(database.connection))
            cursor.execute(text)
        else:
            for sql, values in statements:
                cursor.execute(sql, values)
        while fetch and together and cursor.cursor.nextset():
            pass
        return list(cursor.fetchall()) if fetch else []


def _quoting(raw: Any) -> Any:
    """A transformer learns how to quote each type that it meets, so each connection keeps one."""
    if not hasattr(raw, "agents_app_quoting"):
        raw.agents_app_quoting = Transformer(raw)
    return raw.agents_app_quoting


def _joined(statements: Sequence[Statement], quoting: Any) -> str:
    """Fill in the values as psycopg does. Given so many at once, it would parse the whole text again on every call."""
    quote = quoting.as_literal
    filled = [
        sql.encode() % tuple([b"NULL" if each is None else quote(each) for each in values])
        for sql, values in statements
    ]
    return b";".join(filled).decode(quoting.encoding)


class Writes:
    """Buffers writes until the next query or the commit. Updates to one row are merged."""

    def __init__(self) -> None:
        self.inserted: list[models.Model] = []
        self.updated: dict[tuple[type[models.Model], Any], dict[str, Any]] = {}
        self.deleted: list[models.Model] = []

    def __len__(self) -> int:
        return len(self.inserted) + len(self.updated) + len(self.deleted)

    def insert(self, row: Row) -> Row:
        """Buffer a new row, whose primary key must be set. Changes made to it before the flush are included."""
        self.inserted.append(row)
        return row

    def update(self, row: models.Model, **values: Any) -> None:
        for name, value in values.items():
            setattr(row, name, value)
        if not any(row is new for new in self.inserted):
            keys = {name: value.pk for name, value in values.items() if isinstance(value, models.Model)}
            self.updated.setdefault((type(row), row.pk), {}).update(values | keys)

    def delete(self, row: models.Model) -> None:
        """Buffer the deletion of a row that no other refers to, if it exists."""
        self.deleted.append(row)

    @contextmanager
    def batched(self) -> Iterator[None]:
        with connections[DEFAULT_DB_ALIAS].execute_wrapper(self._send_first):
            yield
        self._flush()

    def take(self, only_if: str = "") -> list[Statement]:
        """Empty the buffer into statements. With `only_if`, each does nothing unless that SQL condition holds."""
        database, inserts, updates, deletes = connections[DEFAULT_DB_ALIAS], self.inserted, self.updated, self.deleted
        self.inserted, self.updated, self.deleted = [], {}, []
        statements = []
        for row in inserts:
            sql, columns = _insert(type(row), database.vendor, only_if)
            statements.append((sql, columns.prepare(columns.read(row), database)))
            row._state.adding, row._state.db = False, DEFAULT_DB_ALIAS
        for (model, pk), values in updates.items():
            sql, columns = _update(model, tuple(values), database.vendor, only_if)
            statements.append((sql, columns.prepare([*values.values(), pk], database)))
        for row in deletes:
            statements.append((_delete(type(row), only_if), [row._meta.pk.get_db_prep_save(row.pk, database)]))
        return statements

    def _send_first(self, execute: Callable[..., Any], *query: Any) -> Any:
        self._flush()
        return execute(*query)

    def _flush(self) -> None:
        if len(self):
            send(self.take())


class _Columns:
    """Turns a row's values into a statement's parameters."""

    def __init__(self, fields: list[Any]) -> None:
        self._fields, self._unchanged = fields, [_unchanged_by(field) for field in fields]
        self._own_values = [field for field in fields if type(field).pre_save is not models.Field.pre_save]

    def read(self, row: models.Model) -> list[Any]:
        values = vars(row) | {field.attname: field.pre_save(row, True) for field in self._own_values}
        return [values[field.attname] for field in self._fields]

    def prepare(self, values: list[Any], database: Any) -> list[Any]:
        return [
            value if value is None or type(value) is unchanged else field.get_db_prep_save(value, database)
            for value, unchanged, field in zip(values, self._unchanged, self._fields, strict=True)
        ]


def _unchanged_by(field: Any) -> type | None:
    while field.is_relation:
        field = field.target_field
    if type(field) is models.UUIDField and connections[DEFAULT_DB_ALIAS].features.has_native_uuid_field:
        return UUID
    return _UNCHANGED.get(type(field))


@lru_cache(maxsize=64)
def _insert(model: type[models.Model], vendor: str, only_if: str) -> tuple[str, _Columns]:
    quote, fields = connections[DEFAULT_DB_ALIAS].ops.quote_name, list(model._meta.concrete_fields)
    columns, marks = ", ".join(quote(str(field.column)) for field in fields), ", ".join(["%s"] * len(fields))
    source = f"SELECT {marks} WHERE {only_if}" if only_if else f"VALUES ({marks})"
    return f"INSERT INTO {quote(model._meta.db_table)} ({columns}) {source}", _Columns(fields)


@lru_cache(maxsize=512)
def _update(model: type[models.Model], names: tuple[str, ...], vendor: str, only_if: str) -> tuple[str, _Columns]:
    quote = connections[DEFAULT_DB_ALIAS].ops.quote_name
    fields: list[Any] = [*map(model._meta.get_field, names), model._meta.pk]
    changes = ", ".join(f"{quote(field.column)} = %s" for field in fields[:-1])
    return f"UPDATE {quote(model._meta.db_table)} SET {changes} {_where(model, only_if)}", _Columns(fields)


def _delete(model: type[models.Model], only_if: str) -> str:
    return f"DELETE FROM {connections[DEFAULT_DB_ALIAS].ops.quote_name(model._meta.db_table)} {_where(model, only_if)}"


def _where(model: type[models.Model], only_if: str) -> str:
    key = connections[DEFAULT_DB_ALIAS].ops.quote_name(str(model._meta.pk.column))
    return f"WHERE {key} = %s AND {only_if}" if only_if else f"WHERE {key} = %s"


@dataclass(frozen=True)
class _Compiled:
    model: Any
    sql: str
    names: list[str]
    annotations: list[str]
    converters: list[tuple[int, Any, Any]]
    parameters: list[Any]
    """The query's parameters. The last is replaced with the key on each call."""

    def values(self, value: Any) -> list[Any]:
        return [*self.parameters[:-1], value]


class CompiledQuery(Generic[Row]):
    """A query whose SQL is generated once for each database vendor.

    `build` takes a key, which is a UUID or text, and must return a QuerySet that has it as the last parameter.
    """

    def __init__(self, build: Callable[[Any], models.QuerySet[Row]]) -> None:
        self.build = build
        self._compiled: dict[str, _Compiled] = {}

    def __call__(self, key: UUID | str, *before: Statement) -> list[Row]:
        """Run the query for this key. The `before` statements are sent first, in the same round trip."""
        database = connections[DEFAULT_DB_ALIAS]
        query = self._compiled.get(database.vendor) or self._compiled.setdefault(database.vendor, self._compile())
        found = []
        given = _KEY.get_db_prep_value(key, database) if isinstance(key, UUID) else key
        for values in map(list, send([*before, (query.sql, query.values(given))], fetch=True)):
            for place, convert, expression in query.converters:
                values[place] = convert(values[place], expression, database)
            row = query.model.from_db(DEFAULT_DB_ALIAS, query.names, values[: len(query.names)])
            vars(row).update(zip(query.annotations, values[len(query.names) :], strict=True))
            found.append(row)
        return found

    def _compile(self) -> _Compiled:
        compiler: Any = self.build(UUID(int=0)).query.get_compiler(DEFAULT_DB_ALIAS)
        sql, parameters = compiler.as_sql()
        selected = [expression for expression, _, _ in compiler.select]
        names = [selected[place].target.attname for place in compiler.klass_info["select_fields"]]
        converters = compiler.get_converters(selected).items()
        steps = [(place, convert, expression) for place, (each, expression) in converters for convert in each]
        return _Compiled(compiler.query.model, sql, names, list(compiler.annotation_col_map), steps, list(parameters))
