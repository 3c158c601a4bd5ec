"""The connection to the archive. Work on it runs on threads, and its errors leave here with no login in
them."""

import asyncio
import hashlib
import secrets
import weakref
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sql
from sqlalchemy import exc
from sqlalchemy.dialects import postgresql, sqlite

from toolq.core.redaction import redact
from toolq.errors import ConfigurationError, ToolqError, Unavailable
from toolq.store.archive import tables
from toolq.store.archive.threads import Threads
from toolq.store.refusals import ArchiveUnavailable

P = ParamSpec("P")
T = TypeVar("T")

_THREADS = 4
_READ_SECONDS, _WRITE_SECONDS = 10, 300
_LOCK_SECONDS = 20
_DRIVERS = {"sqlite": "sqlite", "postgres": "postgresql+psycopg", "postgresql": "postgresql+psycopg"}
_TCP = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
# A frozen archiver must not hold its locks for long, and a commit must be on disk before Redis lets go.
_BEGIN_WRITING = sql.text(
    f"SELECT set_config('idle_in_transaction_session_timeout', '{_LOCK_SECONDS // 2}s', true), "
    f"set_config('lock_timeout', '{_LOCK_SECONDS}s', true), "
    "set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)"
)


def _parse(text: str) -> sql.URL:
    try:
        url = sql.make_url(text)
    except (exc.ArgumentError, ValueError):
        url = None
    # With a second "@", a part of the password would be taken for the host, and be shown as that.
    is_sqlite = url is not None and url.drivername == "sqlite"
    driver = url and _DRIVERS.get(url.drivername.removesuffix("+psycopg"))
    if not (url and driver and url.database) or (text.count("@") > 1 and not is_sqlite):
        raise ConfigurationError(
            "TOOLQ_ARCHIVE_URL must be postgresql://USER:PASSWORD@HOST/DATABASE or sqlite:///FILE, "
            "with any @ in the login written as %40."
        )
    if is_sqlite and (url.database == ":memory:" or url.query):
        raise ConfigurationError("TOOLQ_ARCHIVE_URL must name a file, with no options, for SQLite.")
    return url.set(drivername=driver)


def _prepare_sqlite(connection: Any, _: object) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA secure_delete = ON")


class Session:
    """One transaction, on one app's rows."""

    def __init__(self, connection: sql.Connection, app: str) -> None:
        self.connection, self.app = connection, app
        self.is_sqlite = connection.dialect.name == "sqlite"

    def select(self, table: sql.Table, names: str, *conditions: Any) -> sql.Select[Any]:
        return sql.select(*(table.c[name] for name in names.split())).where(
            table.c.app == self.app, *conditions
        )

    def all(self, query: sql.Select[Any]) -> list[Any]:
        return list(self.connection.execute(query))

    def first(self, query: sql.Select[Any]) -> Any:
        return self.connection.execute(query.limit(1)).first()

    def delete(self, table: sql.Table, *conditions: Any) -> None:
        self.connection.execute(table.delete().where(table.c.app == self.app, *conditions))

    def update(self, table: sql.Table, *conditions: Any, **values: Any) -> int:
        update = table.update().where(table.c.app == self.app, *conditions)
        return self.connection.execute(update.values(values)).rowcount

    def insert(self, table: sql.Table, rows: list[dict[str, Any]], *, if_absent: bool = False) -> None:
        insert = (sqlite if self.is_sqlite else postgresql).insert(table)
        if rows:
            statement = insert.on_conflict_do_nothing() if if_absent else insert
            self.connection.execute(statement, [{"app": self.app, **row} for row in rows])

    def lock(self, name: str, *, is_shared: bool = False) -> None:
        """Until the transaction ends. SQLite has one writer at a time anyway."""
        if not self.is_sqlite:
            number = int.from_bytes(hashlib.sha256(f"toolq {name}".encode()).digest()[:7])
            take = sql.func.pg_advisory_xact_lock_shared if is_shared else sql.func.pg_advisory_xact_lock
            self.connection.execute(sql.select(take(sql.cast(number, sql.BigInteger))))

    def identity(self) -> Any:
        """The app's `archive` and `store`, if it has any here."""
        if not sql.inspect(self.connection).has_table(tables.schema.name):
            return None
        version = self.connection.scalar(sql.select(sql.func.max(tables.schema.c.version)))
        if version != tables.SCHEMA_VERSION:
            raise ConfigurationError(
                f"The archive has schema version {version}, and this toolq knows {tables.SCHEMA_VERSION}; "
                "upgrade toolq."
            )
        return self.first(self.select(tables.apps, "archive store"))


def enrol(session: Session, store: str) -> Any:
    """Makes the tables, and the app's identity in them, unless they are there."""
    session.lock("schema")
    if not sql.inspect(session.connection).has_table(tables.schema.name):
        tables.metadata.create_all(session.connection)
        session.connection.execute(tables.schema.insert().values(version=tables.SCHEMA_VERSION))
    if not session.identity():
        session.insert(tables.apps, [{"archive": secrets.token_hex(8), "store": store}])
    return session.identity()


class Database:
    def __init__(self, app: str, url: str) -> None:
        self._app, self._url = app, _parse(url)
        is_sqlite = self._url.drivername == "sqlite"
        place = f"{self._url.host or ''}{f':{self._url.port}' if self._url.port else ''}"
        self.label = f"{self._url.get_backend_name()}://{place}/{self._url.database}"
        tcp = {name: value for name, value in _TCP.items() if name not in self._url.query}
        self._engine = sql.create_engine(
            self._url,
            connect_args={"timeout": _LOCK_SECONDS} if is_sqlite else tcp,
            pool_size=_THREADS,
            pool_pre_ping=not is_sqlite,
            hide_parameters=True,
        )
        if is_sqlite:
            sql.event.listen(self._engine, "connect", _prepare_sqlite)
        self._threads = Threads(_THREADS)
        self._expected: str | None = None
        self._is_verified = False
        self.close = weakref.finalize(self, self._engine.dispose)

    def expect(self, archive: str | None) -> None:
        """The identity that the store has for its archive. No other database is read or written."""
        if archive != self._expected:
            self._expected, self._is_verified = archive, False

    async def read(self, work: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(lambda session: work(session, *args, **kwargs), is_write=False)

    async def write(self, work: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(lambda session: work(session, *args, **kwargs), is_write=True)

    async def _run(self, work: Callable[[Session], T], *, is_write: bool) -> T:
        done = asyncio.wrap_future(self._threads.submit(lambda: self._transact(work, is_write)))
        try:
            return await asyncio.wait_for(done, _WRITE_SECONDS if is_write else _READ_SECONDS)
        except TimeoutError:
            raise self._outage("no answer") from None

    def _transact(self, work: Callable[[Session], T], is_write: bool) -> T:
        try:
            with self._engine.begin() as connection:
                session = Session(connection, self._app)
                if is_write:
                    connection.execute(sql.text("BEGIN IMMEDIATE") if session.is_sqlite else _BEGIN_WRITING)
                if self._expected and (is_write or not self._is_verified):
                    self._verify(session)
                return work(session)
        except exc.SQLAlchemyError as error:
            self._is_verified = False
            # Only its first line: the rest can quote a row.
            cause = str(getattr(error, "orig", None) or type(error).__name__).partition("\n")[0].rstrip(".")
            is_outage = isinstance(error, exc.OperationalError | exc.InterfaceError | exc.TimeoutError)
        for password in filter(None, [self._url.password, *self._url.normalized_query.get("password", ())]):
            cause = cause.replace(password, "[redacted]")
        if is_outage:
            raise self._outage(redact(cause))
        raise ToolqError(f"The archive at {self.label} refused a request ({redact(cause)}).")

    def _verify(self, session: Session) -> None:
        found = session.identity()
        if not found or found.archive != self._expected:
            raise ConfigurationError(
                f"{self.label} is not this store's archive; set TOOLQ_ARCHIVE_URL to the one that "
                "`toolq status` names."
            )
        self._is_verified = True

    def _outage(self, cause: str) -> Unavailable:
        return ArchiveUnavailable(
            f"Cannot use the archive at {self.label} ({cause}). Work that is not archived goes on; "
            "check TOOLQ_ARCHIVE_URL, or try this again when the database is back."
        )
