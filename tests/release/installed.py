"""Install streamxml into a clean environment outside the checkout, and use it from there.

python -m tests.release.installed dist/*.whl
python -m tests.release.installed git+file://$PWD
"""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from urllib.request import urlopen

from tests.broker import HOST, Broker, free_port, until
from tests.data import ROOT

TICKETS = ROOT / "examples" / "tickets.csv"
DEMO_EVENTS = 2000


def install(source, environment):
    venv.create(environment, symlinks=True)
    pip = sys.executable, "-m", "pip", "--python", environment / "bin" / "python"
    subprocess.run([*pip, "install", "--quiet", "--no-compile", source], check=True)
    # Kernels that the checkout has compiled save a minute. numba ignores any that do not match.
    (packages,) = environment.glob("lib/*/site-packages")
    for cached in ROOT.glob("streamxml/**/__pycache__/*.nb[ic]"):
        copy = packages / cached.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(cached, copy)


def check_demo(streamxml):
    command = [streamxml, "demo", "--events", str(DEMO_EVENTS), "--metrics-addr", "off"]
    output = subprocess.check_output(command, text=True)
    assert f"{DEMO_EVENTS:,}" in output and "PSP@5" in output, output


def check_kafka_job(streamxml, broker):
    rows = len(TICKETS.read_text().splitlines()) - 1
    address = f"{HOST}:{free_port()}"
    topic = "--topic", "tickets", "--bootstrap-servers", broker.address
    subprocess.run([streamxml, "produce", TICKETS, *topic], check=True)
    command = [streamxml, "run", *topic, "--state", "state", "--metrics-addr", address]
    with subprocess.Popen(command) as daemon:
        try:
            until(lambda: daemon.poll() is not None or len(broker.predictions("tickets")) == rows)
            for path in "/", "/page.js", "/page.css", "/metrics":
                assert urlopen(f"http://{address}{path}").read()
        finally:
            daemon.terminate()
    assert daemon.returncode == 0
    assert list(Path("state").glob("*.snapshot"))


def main(source):
    with tempfile.TemporaryDirectory() as directory:
        work = Path(directory)
        install(source, work / "environment")
        os.chdir(work)
        streamxml = work / "environment" / "bin" / "streamxml"
        check_demo(streamxml)
        with Broker(work / "kafka") as broker:
            check_kafka_job(streamxml, broker)
    print(f"The demo and a Kafka job work from {source}")


if __name__ == "__main__":
    main(sys.argv[1])
