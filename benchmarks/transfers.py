"""The memory that it takes to send a snapshot to S3 and fetch it, on a local server.

python -m benchmarks.transfers
"""

import filecmp
import os
import resource
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import fsspec

from benchmarks.report import publish
from streamxml.state.remote import Remote
from tests.broker import HOST, free_port, until

SIZES_MIB = (128, 256)


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def round_trip(remote: Remote, folder: Path, size_mib: int) -> None:
    block = os.urandom(1 << 20)
    with (folder / "sent").open("wb") as file:
        file.writelines([block] * size_mib)
    remote.upload(folder / "sent", "file")
    remote.download("file", folder / "fetched")
    assert filecmp.cmp(folder / "sent", folder / "fetched", shallow=False)


def main() -> None:
    os.environ |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    port, rows = free_port(), []
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": f"http://{HOST}:{port}"}
    options["config_kwargs"] = {"read_timeout": 300}  # The server is slow to join the parts.
    command = [sys.executable, "-m", "moto.server", "--host", HOST, "--port", str(port)]
    with (
        subprocess.Popen(command, stderr=subprocess.DEVNULL) as server,
        tempfile.TemporaryDirectory() as folder,
    ):
        try:
            until(lambda: is_listening(port), "the S3 server")
            fsspec.filesystem("s3", **options).mkdir("models")
            remote = Remote("s3://models/tickets", options)
            round_trip(remote, Path(folder), 1)
            before = peak_mib()
            for size in SIZES_MIB:
                round_trip(remote, Path(folder), size)
                rows.append([f"{size:,}", f"{peak_mib() - before:.0f}"])
        finally:
            server.terminate()
    publish("transfers", ["File, MiB", "Rise in peak memory, MiB"], rows)


if __name__ == "__main__":
    main()
