"""SQLite or PostgreSQL, behind one rule: whoever changes an organisation's rows holds its lock."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, func, make_url, select

from tunery.control.store.schema import orgs
from tunery.specs.errors import InputError, TuneryError

OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)
"""The database is away, busy or out of room."""
_ADVISORY_LOCK = 0x74756E657279
_MIGRATIONS = Path(__file__).with_name("migrations")


class Database:
    def __init__(self, address: str | Path) -> None:
        self.is_sqlite = isinstance(address, Path)
        self.engine = _sqlite(address) if isinstance(address, Path) else _postgresql(address)
        # SQLite's own waiting sleeps and polls; a lock hands over at once.
        self._one_writer = threading.Lock() if self.is_sqlite else nullcontext()
        self.commits = Counter[str]()
        """For each organisation, by this process."""
        self._listeners: list[threading.Event] = []

    def on_commit(self) -> threading.Event:
        """Set whenever this process has changed something, so that nobody need poll fast."""
        self._listeners.append(threading.Event())
        return self._listeners[-1]

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self, org_id: str) -> Iterator[Connection]:
        """One lock for each tenant makes every check and change atomic, and cannot deadlock."""
        with self._transaction() as tx:
            if not self.is_sqlite:
                tx.execute(select(orgs.c.id).where(orgs.c.id == org_id).with_for_update())
            yield tx
        self.commits[org_id] += 1

    @contextmanager
    def writing_alone(self) -> Iterator[Connection]:
        """For what belongs to no organisation: migrations, the first start, and new organisations."""
        with self._transaction() as tx:
            if not self.is_sqlite:
                tx.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
            yield tx

    def migrate(self) -> None:
        from alembic import command, config, util

        options = config.Config()
        options.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
        try:
            with self.writing_alone() as options.attributes["connection"]:
                command.upgrade(options, "head")
        except util.CommandError:
            raise InputError("A later version of tunery wrote this database. Upgrade tunery.") from None
        except exc.DatabaseError as error:
            reason = str(error.orig).strip().partition("\n")[0]
            raise TuneryError(f"Cannot open the database: {reason}. Check --database and --home.") from None

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        lock: AbstractContextManager[object] = self._one_writer
        with lock, self.engine.begin() as tx:
            if self.is_sqlite:
                tx.exec_driver_sql("BEGIN IMMEDIATE")
            yield tx
        for listener in self._listeners:
            listener.set()


def _sqlite(path: Path) -> Engine:
    path.touch(mode=0o600)
    engine = create_engine(
        URL.create("sqlite", database=str(path)),
        connect_args={"timeout": 30, "isolation_level": None},
        pool_size=8,
        max_overflow=-1,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgresql(address: str) -> Engine:
    try:
        if not address.startswith(("postgres://", "postgresql://", "postgresql+psycopg://")):
            raise ValueError
        url = make_url(address).set(drivername="postgresql+psycopg")
    except (ValueError, exc.ArgumentError):
        raise InputError("Write the database as postgresql://USER:PASSWORD@HOST:PORT/NAME.") from None
    try:
        return create_engine(
            url,
            # A replica that freezes with a tenant's lock must not hold up the others for good.
            connect_args={"connect_timeout": 5, "options": "-c idle_in_transaction_session_timeout=60s"},
            pool_size=10,
            max_overflow=10,
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError:
        raise InputError(
            'PostgreSQL needs its driver. In a checkout, run: pip install ".[postgres]"'
        ) from None
