"""Opens an approver's key, or says why it cannot."""

import re
import shlex
from collections.abc import Callable
from os import PathLike
from pathlib import Path

from cryptography.exceptions import InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    PublicFormat,
    load_ssh_private_key,
)

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.text.files import read_text

_MAKE_ONE = "make one with: ssh-keygen -t ed25519"
# PKCS#8, traditional PEM and PuTTY, in turn.
_ENCRYPTED_IN_ANOTHER_FORMAT = re.compile(
    rb"BEGIN ENCRYPTED PRIVATE KEY|^Proc-Type: *4, *ENCRYPTED|^Encryption: (?!none)", re.MULTILINE
)
# The library has one exception for these and for an unknown type of key.
_UNKNOWN_ENCRYPTION = re.compile(r"Unsupported (?:cipher|KDF)(?:: b'([\w@.-]+)')?")


def load_key(
    file: str | PathLike[str], passphrase: str | Callable[[], str] | None = None
) -> Ed25519PrivateKey:
    """An OpenSSH Ed25519 private key. A callable `passphrase` is asked only if the key has one."""
    path = Path(file).expanduser()
    content = read_text(path).encode()
    if content.startswith(b"ssh-"):
        raise LockgrooveError(f"{file}: this is a public key; give the private one, without .pub")
    key: object = None
    try:
        key = load_ssh_private_key(content, None)
    except TypeError:  # how the library says that the key is encrypted
        key = _decrypt(file, content, passphrase() if callable(passphrase) else passphrase)
    except UnsupportedAlgorithm as error:
        if unknown := _UNKNOWN_ENCRYPTION.match(str(error)):
            raise LockgrooveError(
                f"{file}: this key is encrypted with {unknown[1] or 'a cipher'}, which Lockgroove "
                "cannot decrypt; change its cipher with: "
                f"ssh-keygen -p -Z aes256-ctr -f {shlex.quote(str(path))}"
            ) from None
    except ValueError:
        if _ENCRYPTED_IN_ANOTHER_FORMAT.search(content):
            raise LockgrooveError(
                f"{file}: this key is encrypted in a format that Lockgroove cannot open; convert "
                f"it to OpenSSH's format, or {_MAKE_ONE}"
            ) from None
    if not isinstance(key, Ed25519PrivateKey):
        raise LockgrooveError(f"{file}: not an OpenSSH Ed25519 private key; {_MAKE_ONE}")
    return key


def public_key(key: Ed25519PrivateKey) -> str:
    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def _decrypt(file: str | PathLike[str], content: bytes, passphrase: str | None) -> object:
    try:
        return load_ssh_private_key(content, (passphrase or "").encode())
    except (TypeError, ValueError, InvalidTag):
        raise LockgrooveError(f"{file}: the passphrase is missing or wrong") from None
    except UnsupportedAlgorithm as error:  # such as when bcrypt is not installed
        raise LockgrooveError(
            f"{file}: this key is encrypted, and cannot be decrypted here: {error}"
        ) from None
