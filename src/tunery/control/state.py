"""All that the service keeps: the database, the files' contents, and the key to its secrets."""

import logging
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import insert, select

from tunery.control.ids import new_id
from tunery.control.settings import Settings
from tunery.control.store.blobs import MARK, Blobs, open_blobs
from tunery.control.store.database import Database
from tunery.control.store.schema import installation
from tunery.control.store.vault import Vault, key_in
from tunery.specs.errors import InputError
from tunery.specs.service.credentials import CredentialRequest
from tunery.storage.addresses import AddressGuard
from tunery.storage.egress import Egress
from tunery.storage.remote.access import CLOUD_VARIABLES, Access

DATABASE_FILE = "tunery.db"
_LEAST_BYTES_A_SECOND = 100_000
log = logging.getLogger("tunery")


@dataclass
class State:
    settings: Settings
    database: Database
    blobs: Blobs
    vault: Vault
    egress: Egress
    stopping: threading.Event = field(default_factory=threading.Event)

    def access(self, credential: CredentialRequest | None) -> Access:
        """For a call that a tenant asks for."""
        return Access(credential, self.egress.url)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """On the same disk as the home, and cleared at the next start if the server is killed."""
        with tempfile.TemporaryDirectory(dir=self.settings.home / "scratch") as folder:
            yield Path(folder)


def make_home(settings: Settings) -> None:
    try:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (settings.home / "scratch").mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {settings.home}: {error.strerror}. Choose another --home.") from None


def open_database(settings: Settings) -> Database:
    make_home(settings)
    database = Database(settings.database or settings.home / DATABASE_FILE)
    database.migrate()
    return database


@contextmanager
def open_state(settings: Settings) -> Iterator[State]:
    database = open_database(settings)
    try:
        blobs = open_blobs(settings.storage or str(settings.home / "files"))
        # The store has read them. From here on, no tenant's client can pick up the server's identity.
        for name in [name for name in os.environ if name.startswith(CLOUD_VARIABLES)]:
            del os.environ[name]
        with Egress(AddressGuard(settings.allow_address), _LEAST_BYTES_A_SECOND) as egress:
            with database.reading() as tx:
                is_new = tx.execute(select(installation)).first() is None
            vault = Vault(settings.secret_key or key_in(settings.home, may_make=is_new))
            state = State(settings, database, blobs, vault, egress)
            _require_parts_to_match(state)
            yield state
    finally:
        database.close()


def _require_parts_to_match(state: State) -> None:
    """A replica or a restore with another key or store would otherwise fail later, and in part."""
    with state.database.writing_alone() as tx:
        known = tx.execute(select(installation)).first()
        if known is None:
            identity = new_id("installation")
            with state.scratch() as folder:
                (folder / "mark").write_text(identity)
                for key in (identity, MARK):
                    state.blobs.remove(key)
                    state.blobs.put(key, folder / "mark")
            tx.execute(insert(installation).values(id=identity, key_check=state.vault.seal("", identity)))
            return
    if not state.vault.can_open(known.key_check, known.id):
        raise InputError(
            "The database's secrets were encrypted with another key, or a missing one. "
            "Restore secret.key in the home, "
            "or set TUNERY_SECRET_KEY to its content. All replicas need the same."
        )
    if not state.blobs.holds(known.id):
        raise InputError(
            "The storage does not hold this database's files. Restore it, or correct --storage. "
            "All replicas need the same."
        )
