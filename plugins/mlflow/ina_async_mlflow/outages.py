"""Distinguishes an outage of MLflow's server or database from a permanent error."""

import traceback
from http import HTTPStatus

import requests
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import DBAPIError, OperationalError

#: The statuses that MLflow's client retries, and those from 520 on that proxies add.
TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504, *range(520, 600)}
#: MLflow's server sends these errors with status 500, although a retry cannot succeed.
PERMANENT_ERROR_CODES = {"INVALID_STATE", "DATA_LOSS"}
#: For stores that make no HTTP requests.
TRANSIENT_ERROR_CODES = {
    "RESOURCE_EXHAUSTED",
    "REQUEST_LIMIT_EXCEEDED",
    "TEMPORARILY_UNAVAILABLE",
    "DEADLINE_EXCEEDED",
}


def is_transient_error(error: BaseException, has_connected: bool) -> bool:
    """Return whether a retry may succeed.

    Some errors indicate a wrong tracking URI at first, and an outage once it `has_connected`.
    """
    match error:
        case requests.exceptions.SSLError() | OperationalError():
            return has_connected
        case requests.ConnectionError() | requests.Timeout():
            return True
        case requests.exceptions.RetryError() | requests.exceptions.ChunkedEncodingError():
            return True
        case DBAPIError():
            return error.connection_invalidated
    error_code = error.error_code if isinstance(error, MlflowException) else None
    status = _find_http_status(error)
    if status is None:
        # MLflow also uses these codes for a database that it could never open.
        is_database_error = isinstance(error.__context__, OperationalError)
        return error_code in TRANSIENT_ERROR_CODES and not is_database_error
    if status in (HTTPStatus.OK, HTTPStatus.NOT_FOUND):
        # A gateway's maintenance page, or a gateway that has no route to the server.
        is_from_gateway = error_code in ("INTERNAL_ERROR", "ENDPOINT_NOT_FOUND")
        return has_connected and is_from_gateway
    return status in TRANSIENT_STATUSES and error_code not in PERMANENT_ERROR_CODES


def _find_http_status(error: BaseException) -> int | None:
    """Return the status of the response for which MLflow raised `error`, if there is one.

    MLflow's exceptions omit it: a gateway's 401 and its 502 both become INTERNAL_ERROR.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        for value in list(frame.f_locals.values()):
            if isinstance(value, requests.Response):
                return value.status_code
    return None
