"""Certificates, users and listeners that let the test broker speak TLS and SASL."""

import base64
import json
import time

import trustme

from tests.broker import HOST, free_port

USER = "learner"
PASSWORD = "correct-horse-battery"
EXTENSIONS = {"logicalCluster": "lkc-1", "identityPoolId": "pool-1"}
MODULES = "org.apache.kafka.common.security"


def oauth_token():
    """An OAuth hook. The broker's built-in validator takes unsigned tokens."""
    now = time.time()
    parts = [{"alg": "none"}, {"sub": USER, "iat": now - 5, "exp": now + 3600}]
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in parts)
    return "".join(part.rstrip("=") + "." for part in encoded), now + 3600


def oauth_token_with_extensions():
    return *oauth_token(), USER, dict(EXTENSIONS)


class Security:
    """The SSL listener demands a client certificate. The SASL_SSL listener demands a login."""

    def __init__(self, directory):
        authority = trustme.CA()
        self.ca, self.wrong_ca = directory / "ca.pem", directory / "wrong-ca.pem"
        self.cert, self.key = directory / "client.pem", directory / "client.key"
        self.keystore = directory / "broker.pem"
        authority.cert_pem.write_to_path(self.ca)
        trustme.CA().cert_pem.write_to_path(self.wrong_ca)
        client = authority.issue_cert("learner.example")
        client.cert_chain_pems[0].write_to_path(self.cert)
        client.private_key_pem.write_to_path(self.key)
        self.keystore.write_bytes(_keystore(authority.issue_cert(HOST)))
        self.ports = {"SSL": free_port(), "SASL_SSL": free_port()}

    def address(self, protocol):
        return f"{HOST}:{self.ports[protocol]}"

    def broker_arguments(self):
        logins = {
            "plain": f'plain.PlainLoginModule required user_{USER}="{PASSWORD}"',
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
            "oauthbearer": "oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker"',
        }
        properties = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.ca,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(logins).upper(),
        }
        for mechanism, login in logins.items():
            properties[f"listener.name.sasl_ssl.{mechanism}.sasl.jaas.config"] = (
                f"{MODULES}.{login};"
            )
        listeners = [f"--listener={protocol}={port}" for protocol, port in self.ports.items()]
        return listeners + [f"--set={key}={value}" for key, value in properties.items()]


def _keystore(certificate):
    """Java reads a key only in PKCS #8 form."""
    from cryptography.hazmat.primitives import serialization as pem

    key = pem.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    return pkcs8 + certificate.cert_chain_pems[0].bytes()
