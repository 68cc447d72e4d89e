"""TLS and SASL on the real broker, through each client."""

import pytest
from click.testing import CliRunner
from confluent_kafka import admin as ck

from streamxml.cli import main
from streamxml.errors import SettingsError
from streamxml.transport.base import BrokerError
from streamxml.transport.kafka.connection import connect
from streamxml.transport.kafka.settings import KafkaSettings
from tests.broker import HOST, free_port, until
from tests.daemons import SMALL_FLAGS, events
from tests.security import EXTENSIONS, PASSWORD, USER

SCRAM = {"SCRAM-SHA-256": "SCRAM_SHA_256", "SCRAM-SHA-512": "SCRAM_SHA_512"}


@pytest.fixture(scope="module")
def _scram_users(broker):
    admin = ck.AdminClient({"bootstrap.servers": broker.address})
    for name in SCRAM.values():
        info = ck.ScramCredentialInfo(ck.ScramMechanism[name], 4096)
        change = ck.UserScramCredentialUpsertion(USER, info, PASSWORD.encode())
        admin.alter_user_scram_credentials([change])[USER].result(60)
    describe = admin.describe_user_scram_credentials
    until(lambda: len(describe([USER])[USER].result(60).scram_credential_infos) == len(SCRAM))


def run(kafka, topic, address, *flags, password=None):
    arguments = ["run", "--topic", topic, "--exit-at-end", "--client", kafka.client, *SMALL_FLAGS]
    arguments += ["--bootstrap-servers", address, *flags]
    variables = {"STREAMXML_SASL_PASSWORD": password}
    return CliRunner().invoke(main, list(map(str, arguments)), env=variables)


def sasl(security, mechanism="PLAIN", ca=None):
    flags = ["--security-protocol", "SASL_SSL", "--sasl-mechanism", mechanism]
    flags += ["--ssl-ca", ca or security.ca]
    if mechanism == "OAUTHBEARER":
        flags += ["--oauth-hook", "tests.security:oauth_token"]
    else:
        flags += ["--sasl-username", USER]
    return [security.address("SASL_SSL"), *flags]


@pytest.mark.usefixtures("_scram_users")
@pytest.mark.parametrize("way", ["mutual TLS", "PLAIN", *SCRAM, "OAUTHBEARER"])
def test_a_secured_cluster_is_used_and_no_secret_is_kept(broker, kafka, security, tmp_path, way):
    topic = broker.topic()
    broker.send(topic, events(5))
    if way == "mutual TLS":
        flags = [security.address("SSL"), "--security-protocol", "SSL", "--ssl-ca", security.ca]
        flags += ["--ssl-cert", security.cert, "--ssl-key", security.key]
    else:
        flags = sasl(security, way)
    if way in SCRAM:
        (tmp_path / "secret").write_text(PASSWORD + "\n")
        flags += ["--sasl-password-file", tmp_path / "secret"]
    password = PASSWORD if way == "PLAIN" else None
    result = run(kafka, topic, *flags, "--state", tmp_path / "state", password=password)
    assert result.exit_code == 0, result.output
    assert len(broker.predictions(topic)) == 5
    assert PASSWORD not in result.output
    assert all(PASSWORD.encode() not in file.read_bytes() for file in tmp_path.glob("state/*"))


def test_each_way_of_failing_to_connect_has_its_own_message(kafka, security):
    hasty = ["--broker-timeout", "1s"]
    no_certificate = [
        security.address("SSL"),
        "--security-protocol",
        "SSL",
        "--ssl-ca",
        security.ca,
    ]
    results = {
        "refused the login": run(kafka, "t", *sasl(security), password="wrong-" + PASSWORD),
        "is not trusted": run(kafka, "t", *sasl(security, ca=security.wrong_ca), password=PASSWORD),
        "no broker answers": run(kafka, "t", f"{HOST}:{free_port()}", *hasty),
        "client certificate": run(kafka, "t", *no_certificate, *hasty),
    }
    for message, result in results.items():
        assert result.exit_code == 5, result.output
        assert [other for other in results if other in result.output] == [message]
        assert PASSWORD not in result.output


def test_oauth_extensions_reach_the_broker(broker, kafka, security, monkeypatch):
    login = {
        "security_protocol": "SASL_SSL",
        "sasl_mechanism": "OAUTHBEARER",
        "ssl_ca": security.ca,
    }
    login |= {"oauth_hook": "tests.security:oauth_token_with_extensions"}
    login |= {"bootstrap_servers": security.address("SASL_SSL")}
    connect(broker.settings(kafka.client, **login)).close()
    # Names are letters alone, so this one fails the login if it is passed on at all.
    monkeypatch.setitem(EXTENSIONS, "not-a-name", "1")
    with pytest.raises((BrokerError, SettingsError)):
        connect(broker.settings(kafka.client, timeout=2, **login))


def test_client_options_reach_the_library(broker, kafka):
    topic = broker.topic()
    broker.send(topic, events(5))
    options = ["--client-option", "linger.ms=1", "--client-option", "compression.type=zstd"]
    options += ["--client-option", "fetch.max.bytes=262144"]
    assert run(kafka, topic, broker.address, *options).exit_code == 0
    assert len(broker.predictions(topic)) == 5
    with pytest.raises(SettingsError, match=r"no.such"):
        connect(broker.settings(kafka.client, options={"no.such": "1"}))


@pytest.mark.parametrize(
    "fields",
    [
        {"sasl_password": PASSWORD},
        {"security_protocol": "SASL_SSL", "sasl_password": PASSWORD},
        {"security_protocol": "SASL_SSL", "sasl_mechanism": "OAUTHBEARER"},
        {"ssl_ca": "ca.pem"},
    ],
)
def test_half_set_security_is_refused_rather_than_ignored(fields):
    with pytest.raises(SettingsError) as refusal:
        KafkaSettings(**fields)
    assert PASSWORD not in str(refusal.value)
