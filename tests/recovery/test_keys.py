"""An approver's key opens, or the error names the real cause."""

import shlex
import shutil
import subprocess

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
)

from lockgroove import recovery
from lockgroove.core.model.errors import LockgrooveError
from lockgroove.recovery import signing
from lockgroove.recovery.keys import load_key, public_key

ED25519 = Ed25519PrivateKey.generate()
ECDSA = ec.generate_private_key(ec.SECP256R1())
LOCKED = BestAvailableEncryption(b"sesame")


def never_asked():
    pytest.fail("no passphrase could open this key")


@pytest.fixture
def keygen(tmp_path):
    if not shutil.which("ssh-keygen"):
        pytest.skip("needs ssh-keygen")

    def make(cipher):
        file = tmp_path / "my key"
        options = f"-q -t ed25519 -a 1 -C lead -N sesame -Z {cipher}".split()
        subprocess.run(["ssh-keygen", *options, "-f", file], check=True)
        return file, (tmp_path / "my key.pub").read_text().removesuffix(" lead\n")

    return make


@pytest.mark.parametrize("cipher", ["chacha20-poly1305@openssh.com", "aes128-ctr"])
def test_an_unknown_cipher_is_named_and_the_advice_works(keygen, cipher):
    file, public = keygen(cipher)
    with pytest.raises(LockgrooveError, match=f"is encrypted with {cipher}, which") as raised:
        load_key(file, never_asked)
    advice = shlex.split(str(raised.value).rpartition("with: ")[2])
    subprocess.run([*advice, "-P", "sesame", "-N", "sesame"], check=True, capture_output=True)
    assert public_key(load_key(file, "sesame")) == public


@pytest.mark.parametrize("cipher", ["aes256-ctr", "aes256-cbc", "aes256-gcm@openssh.com"])
def test_a_known_cipher_needs_the_right_passphrase(keygen, cipher):
    file, public = keygen(cipher)
    assert public_key(load_key(file, lambda: "sesame")) == public
    for wrong in (None, "barley"):
        with pytest.raises(LockgrooveError, match="passphrase is missing or wrong"):
            load_key(file, wrong)


@pytest.mark.parametrize(
    "content",
    [
        ED25519.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, LOCKED),
        ECDSA.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, LOCKED),
        b"PuTTY-User-Key-File-3: ssh-ed25519\r\nEncryption: aes256-cbc\r\n",
    ],
    ids=["pkcs8", "pem", "putty"],
)
def test_a_key_that_is_encrypted_in_another_format_is_reported_as_that(tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    with pytest.raises(LockgrooveError, match="is encrypted in a format that"):
        load_key(tmp_path / "key", never_asked)


@pytest.mark.parametrize(
    "content",
    [
        ECDSA.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()),
        ECDSA.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, LOCKED),
        ED25519.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
        b"",
    ],
    ids=["ecdsa", "locked-ecdsa", "pkcs8", "empty"],
)
def test_another_kind_of_key_is_not_blamed_on_encryption(tmp_path, content):
    (tmp_path / "key").write_bytes(content)
    with pytest.raises(LockgrooveError, match="not an OpenSSH Ed25519 private key"):
        load_key(tmp_path / "key", "sesame")


def test_the_released_imports_still_work():
    for module in (recovery, signing):
        assert (module.load_key, module.public_key) == (load_key, public_key)
