"""Fixtures for the real broker. One is started for the whole run, when a test first needs it."""

import pytest

from streamxml.transport.kafka.settings import CLIENTS
from tests.broker import Broker, require
from tests.cluster import Cluster
from tests.security import Security


@pytest.fixture(scope="session")
def security(tmp_path_factory):
    return Security(tmp_path_factory.mktemp("security"))


@pytest.fixture(scope="session")
def broker(tmp_path_factory, security):
    require("java", "default-jre-headless")
    require("mvn", "maven")
    with Broker(tmp_path_factory.mktemp("kafka"), security.broker_arguments()) as running:
        yield running


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Three brokers with access control. They are costly, so only one module uses them."""
    require("java", "default-jre-headless")
    require("mvn", "maven")
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(params=CLIENTS)
def kafka(request, broker):
    """Settings that reach the broker, once for each client library."""
    return broker.settings(request.param)
