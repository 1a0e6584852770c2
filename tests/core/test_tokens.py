import re

from lockgroove.core.model.journal import Ticket
from lockgroove.core.model.tokens import Keyring, SigningKey

TICKET = Ticket(home=4095, root=2**62, event=2**62 + 1, depth=10**9, issued=1_900_000_000_000)


def keyring(*secrets, deployment="d1"):
    return Keyring([SigningKey(secret, deployment) for secret in secrets], bytes(32))


def test_a_token_is_short_url_safe_and_never_changes():
    token = keyring("s").sign(TICKET)
    assert re.fullmatch(r"[\w-]{1,127}", token, re.ASCII)
    assert token == "AXiSUBMP_0AAAAAAAAAAQAAAAAAAAAE7msoAAAABumDTOABUjzAgxKnmmcXNb58dwx0X"
    assert keyring("s").hash(b"a", b"b").hex() == "427ac04170fef1fcb1280b23d54ce688"


def test_any_changed_cut_or_padded_token_is_refused():
    ring = keyring("s")
    token = ring.sign(TICKET).encode()
    assert ring.verify(token) == TICKET
    for at in range(len(token)):
        assert ring.verify(token[:at]) is None
        for other in b"A_=\xff ":
            changed = token[:at] + bytes([other]) + token[at + 1 :]
            assert changed == token or ring.verify(changed) is None
    assert ring.verify(token + b"AAAA") is None


def test_only_the_same_secret_in_the_same_deployment_verifies():
    token = keyring("old").sign(TICKET).encode()
    assert keyring("new", "old").verify(token) == TICKET
    assert keyring("new").verify(token) is None
    assert keyring("old", deployment="d2").verify(token) is None
