"""OAUTHBEARER tokens from a function of the user's, which a setting names by its import path."""

import pkgutil
import time
from collections.abc import Callable
from threading import Lock
from typing import Any

import structlog

from lockgroove.core.model.errors import LockgrooveError

_SURELY_MILLISECONDS = 1e11  # As seconds, this is the year 5138.

log = structlog.get_logger()


class TokenSource:
    """A program's clients share one token. Each asks again from a thread of librdkafka's own,
    whether or not it is being polled, when four fifths of the token's life have passed.
    """

    def __init__(self, function: str | Callable[[str | None], Any]) -> None:
        self._function = _imported(function) if isinstance(function, str) else function
        self._lock = Lock()
        self._token: tuple[Any, ...] = ("", 0.0)
        self._renew_at = 0.0

    def token(self, config: str | None) -> tuple[Any, ...]:
        with self._lock:
            if time.time() >= self._renew_at:
                try:
                    self._token = self._fetch(config)
                except LockgrooveError as error:
                    if time.time() >= self._token[1]:
                        raise
                    log.warning("keeping the current OAuth token", why=str(error))
                self._renew_at = (time.time() + self._token[1]) / 2
            return self._token

    def callback(self, config: str | None) -> tuple[Any, ...]:
        """For librdkafka, which refuses an expired token and asks again in ten seconds."""
        try:
            return self.token(config)
        except LockgrooveError as error:
            log.warning("there is no valid OAuth token", why=str(error))
            return self._token

    def _fetch(self, config: str | None) -> tuple[Any, ...]:
        try:
            answer = self._function(config)
        except Exception as error:
            # Its message may quote a credential.
            raise LockgrooveError(
                f"the function in oauth_cb raised {type(error).__name__}. Call it by hand, with "
                "sasl.oauthbearer.config as its one argument, to see why"
            ) from None
        match answer:
            case (str(token), int(expiry) | float(expiry), *rest) if token and len(rest) <= 2:
                # Some token libraries count in milliseconds.
                seconds = expiry / 1000 if expiry > _SURELY_MILLISECONDS else expiry
                if seconds > time.time():
                    return token, float(seconds), *rest
        raise LockgrooveError(
            "the function in oauth_cb must return the token as a string and its expiry, which is "
            "a time in the future, in seconds since 1970"
        )


def _imported(path: str) -> Callable[[str | None], Any]:
    try:
        function: Callable[[str | None], Any] = pkgutil.resolve_name(path)
    except Exception as error:
        # The value is not quoted, as it may be a token that was pasted here by mistake.
        raise LockgrooveError(
            f"the function in oauth_cb cannot be imported ({type(error).__name__}). Write it as "
            "module:function, and install the module or add its folder to PYTHONPATH"
        ) from None
    if not callable(function):
        raise LockgrooveError("oauth_cb does not name a function. Write it as module:function")
    return function
