"""Which tests run, and the real brokers, which start when a test first needs them."""

import itertools

import fsspec
import pytest

from streamxml.learners.registry import MODELS
from streamxml.transport.kafka.settings import CLIENTS
from tests.broker import HOST, Broker, free_port, require
from tests.cluster import Cluster
from tests.security import Security

SLOW_FIXTURES = {"broker", "cluster", "browser", "s3"}
SLOW_PATHS = (
    "tests/api/test_classifier.py::test_the_code_in_the_docs_runs",
    "tests/api/test_river.py",
    "tests/encoders/",
    "tests/learners/",
)
SLOW_MODELS = {*MODELS, "fast+vectors"} - {"ensemble", "fast", "sparse-index", "popularity"}
"""These need kernels that the default model lacks."""

_BUCKETS = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the slow tests too, as CI does")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: runs only with --slow, or when its path is named")
    config.addinivalue_line("markers", "quick: always runs, though it needs a broker")


def runs_slow_tests(config):
    return config.getoption("slow") or bool(config.getoption("file_or_dir"))


def is_slow(item):
    """A test is slow if it is marked or listed, starts a server, or compiles a rarer model."""
    if item.get_closest_marker("quick"):
        return False
    parameters = f"-{item.callspec.id}-" if hasattr(item, "callspec") else ""
    return bool(
        item.get_closest_marker("slow")
        or item.nodeid.startswith(SLOW_PATHS)
        or SLOW_FIXTURES.intersection(item.fixturenames)
        or any(f"-{name}-" in parameters for name in SLOW_MODELS)
    )


def pytest_collection_modifyitems(config, items):
    if not runs_slow_tests(config):
        config.hook.pytest_deselected(items=[item for item in items if is_slow(item)])
        items[:] = [item for item in items if not is_slow(item)]
    # Workers take a file at a time. With the long ones first, they finish together.
    clustered = {item.path for item in items if "cluster" in item.fixturenames}
    long = {item.path for item in items if is_slow(item) or item.get_closest_marker("quick")}
    items.sort(key=lambda item: (item.path not in clustered, item.path not in long))


def pytest_terminal_summary(terminalreporter, config):
    if not runs_slow_tests(config):
        terminalreporter.write_line("The slow tests were left out. --slow runs them too.")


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


@pytest.fixture(scope="module")
def s3():
    """Options that reach a server on loopback, and leave the client nothing to look up."""
    from moto.server import ThreadedMotoServer  # It is slow to import.

    server = ThreadedMotoServer(HOST, port := free_port(), verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        server.start()
        yield {"key": "dummy", "secret": "dummy", "endpoint_url": f"http://{HOST}:{port}"}
        server.stop()


@pytest.fixture
def bucket(s3):
    name = f"models-{next(_BUCKETS)}"
    fsspec.filesystem("s3", **s3).mkdir(name)
    return f"s3://{name}/tickets"
