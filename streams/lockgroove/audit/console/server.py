"""Who may look, and what a browser may do with what it is sent."""

import os
from contextlib import AbstractContextManager, suppress
from hashlib import sha256
from hmac import compare_digest
from importlib.resources import files
from ipaddress import ip_address
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec
from confluent_kafka import KafkaException

from lockgroove.audit.console.views import Views
from lockgroove.audit.history import NotOnRecordError
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.process.http_server import Address, QuietHandler, serving

TOKEN_VARIABLE = "LOCKGROOVE_CONSOLE_TOKEN"

_COOKIE = "lockgroove"
_MEDIA = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_ALWAYS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host or "").is_loopback
    return False


def access_token(host: str) -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if 0 < len(token) < 16:
        raise LockgrooveError(f"{TOKEN_VARIABLE} is too short; use at least 16 random characters")
    if not (token or is_loopback(host)):
        raise LockgrooveError(
            f"listening on {host} requires an access token, because it is not a loopback address; "
            f"set {TOKEN_VARIABLE} to at least 16 random characters"
        )
    return token or None


def serve(address: Address, views: Views, token: str | None) -> AbstractContextManager[str]:
    static = {f"/{file.name}": file for file in files(__package__).joinpath("static").iterdir()}
    pass_value = _pass_for(token or "")

    class Handler(QuietHandler):
        def do_GET(self) -> None:
            path, _, query = self.path.partition("?")
            asked = dict(parse_qsl(query))
            # A page elsewhere can point a name of its own at loopback, but not send our token.
            if not token and not is_loopback(self._host()):
                self.reply(403, b"this console answers only to localhost\n")
            elif token and any(
                compare_digest(_pass_for(one), pass_value) for one in _tokens(query)
            ):
                cookie = f"{_COOKIE}={pass_value}; HttpOnly; SameSite=Lax; Path=/"
                self.reply(303, b"", _ALWAYS | {"Location": "./", "Set-Cookie": cookie})
            elif token and not self._has_access():
                said = b"open /?token=TOKEN once, or send Authorization: Bearer TOKEN\n"
                self.reply(401, said, _ALWAYS | {"WWW-Authenticate": "Bearer"})
            elif file := static.get("/index.html" if path == "/" else path):
                self._send(200, file.read_bytes(), _MEDIA[file.name.rpartition(".")[2]])
            else:
                self._answer(path, asked)

        def _answer(self, path: str, asked: dict[str, str]) -> None:
            try:
                status, answer = 200, views.answer(path, asked)
            except NotOnRecordError as error:
                status, answer = 404, {"error": str(error)}
            except LockgrooveError as error:
                status, answer = 503, {"error": str(error)}
            except KafkaException as error:
                status, answer = 503, {"error": f"Kafka: {error.args[0].str()}"}
            self._send(status, msgspec.json.encode(answer), "application/json")

        def _send(self, status: int, body: bytes, media: str) -> None:
            with suppress(ConnectionError):
                self.reply(status, body, _ALWAYS | {"Content-Type": f"{media}; charset=utf-8"})

        def _host(self) -> str | None:
            with suppress(ValueError):
                return urlsplit(f"//{self.headers.get('Host', '').replace('@', '')}").hostname
            return None

        def _has_access(self) -> bool:
            cookies = (
                one.strip().partition("=") for one in self.headers.get("Cookie", "").split(";")
            )
            shown = [value for name, _, value in cookies if name == _COOKIE]
            shown.append(_pass_for(self.headers.get("Authorization", "").removeprefix("Bearer ")))
            return any(compare_digest(one.encode(), pass_value.encode()) for one in shown)

    return serving(address, Handler)


def _tokens(query: str) -> list[str]:
    """As a form encodes it, and as it is pasted, when a `+`, `&` or `%` stands for itself."""
    pasted = query.partition("token=")[2]
    return [dict(parse_qsl(query)).get("token", ""), pasted, unquote(pasted)]


def _pass_for(token: str) -> str:
    return sha256(token.encode(errors="replace")).hexdigest()
