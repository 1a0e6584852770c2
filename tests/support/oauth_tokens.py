"""Functions for `oauth_cb`. Their argument is `sasl.oauthbearer.config`: here, the principal."""

import json
import time
from base64 import urlsafe_b64encode

SHORT_LIFE = 15


def unsigned(principal, life=900):
    now = time.time()
    parts = ({"alg": "none"}, {"sub": principal, "iat": now, "exp": now + life})
    encoded = (urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts)
    return ".".join(encoded) + ".", now + life


def short_lived(principal):
    """Its expiry is in milliseconds, as some token libraries give it."""
    token, expiry = unsigned(principal, SHORT_LIFE)
    return token, int(expiry * 1000)


def failing(_):
    raise PermissionError("hunter2")


def without_expiry(_):
    return "hunter2"
