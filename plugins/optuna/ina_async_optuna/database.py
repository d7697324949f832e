"""Opens Optuna's storage, and describes the errors and limits of its databases."""

import random
import sqlite3
import time

import optuna
from sqlalchemy import exc

#: Optuna creates its tables without a lock, so all but one of several first writers may fail.
MAX_OPEN_ATTEMPTS = 10
MAX_OPEN_BACKOFF_SECONDS = 0.3
#: The sizes of Optuna's columns. SQLite does not enforce them, but PostgreSQL and MySQL do.
MAX_STEP = 2**31 - 1
MAX_KEY_LENGTH = 512


def open_storage(storage_or_url: str | optuna.storages.BaseStorage) -> optuna.storages.BaseStorage:
    """Return the storage. Retry if another writer is creating the same tables."""
    for _ in range(MAX_OPEN_ATTEMPTS - 1):
        try:
            return optuna.storages.get_storage(storage_or_url)
        except exc.DBAPIError as error:
            # Without a statement, the connection itself failed, as with a wrong password.
            if error.statement is None or is_lock_timeout(error):
                raise
        time.sleep(random.SystemRandom().uniform(0, MAX_OPEN_BACKOFF_SECONDS))
    return optuna.storages.get_storage(storage_or_url)


def is_lock_timeout(error: BaseException) -> bool:
    """Return whether `error` means that another connection holds a lock on an SQLite database."""
    driver_error = error.orig if isinstance(error, exc.DBAPIError) else None
    return isinstance(driver_error, sqlite3.Error) and "is locked" in str(driver_error)


def is_connection_error(error: BaseException) -> bool:
    """Return whether `error` concerns the connection or the server, and not the written data."""
    is_disconnect = isinstance(error, exc.DBAPIError) and error.connection_invalidated
    return is_disconnect or isinstance(error, exc.OperationalError | exc.TimeoutError)


def to_storable_key(name: str, suffix: str = "") -> str:
    """Return `name`, truncated and without NUL and lone surrogates, followed by `suffix`."""
    key = name.encode(errors="backslashreplace").decode().replace("\0", r"\x00")
    return key[: MAX_KEY_LENGTH - len(suffix)] + suffix
