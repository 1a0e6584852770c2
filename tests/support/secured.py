"""A broker with TLS, SCRAM, OAUTHBEARER and ACLs. Its plain listener is the administrator's."""

import re
import shlex
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from confluent_kafka.admin import (
    AclBinding,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lockgroove.devbroker.java import JavaBroker, free_port
from lockgroove.kafka.cluster import Cluster


class SecuredBroker(JavaBroker):
    def __init__(self, folder, settings=None):
        folder.mkdir()
        self.secured = f"127.0.0.1:{free_port()}"
        self.certificate = _write_certificate(folder)
        ours = {
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL"
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512,OAUTHBEARER",
            # It takes unsigned JWTs, and ends a connection whose token has expired.
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
                "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
                'unsecuredLoginStringClaim_sub="broker";'
            ),
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 3_600_000,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": folder / "keystore.pem",
        }
        super().__init__(folder, settings=ours | (settings or {}))

    def _properties(self):
        return re.sub(
            r"(?m)^(advertised\.)?listeners=.*",
            rf"\g<0>,SASL_SSL://{self.secured}",
            super()._properties(),
        )

    def admit(self, script, name):
        """Add the ACLs of a printed script, and their users. Returns a file of client settings."""
        bindings = [
            one
            for line in script.splitlines()
            if line.startswith("kafka-acls")
            for one in _bindings(line)
        ]
        users = sorted({one.principal.removeprefix("User:") for one in bindings})
        scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        admin = Cluster(self.bootstrap).admin
        upserts = [
            UserScramCredentialUpsertion(user, scram, f"pw-{user}".encode()) for user in users
        ]
        for done in (
            *admin.alter_user_scram_credentials(upserts).values(),
            *admin.create_acls(bindings).values(),
        ):
            done.result()
        lines = [
            "security.protocol=SASL_SSL",
            "sasl.mechanism=SCRAM-SHA-512",
            f"ssl.ca.location={self.certificate}",
        ]
        for user in users:
            lines += [
                f"[{user.removeprefix(f'{name}-')}]",
                f"sasl.username={user}",
                f"sasl.password=pw-{user}",
            ]
        file = self.folder / f"{name}.properties"
        file.write_text("\n".join(lines))
        return file


def _bindings(line):
    words = shlex.split(line)
    options = list(zip(words, words[1:], strict=False))  # noqa: RUF007
    given = dict(options)
    kind = next(kind for kind in ("topic", "group", "transactional-id") if f"--{kind}" in given)
    for operation in (value for option, value in options if option == "--operation"):
        yield AclBinding(
            kind.replace("-", "_"),
            given[f"--{kind}"],
            given.get("--resource-pattern-type", "literal"),
            given["--allow-principal"],
            "*",
            operation.replace("Configs", "_configs"),
            "allow",
        )


def _write_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=127.0.0.1")
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
        )
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
        .public_bytes(serialization.Encoding.PEM)
    )
    private = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (folder / "keystore.pem").write_bytes(private + certificate)
    (folder / "ca.pem").write_bytes(certificate)
    return folder / "ca.pem"
