"""The memory that it takes to send a snapshot to S3 and fetch it, on a local server.

python -m benchmarks.transfers

It needs `minio`, which conda-forge has as minio-server. The tests' server reads a whole object
for each range that is asked of it.
"""

import filecmp
import os
import resource
import socket
import subprocess
import tempfile
from pathlib import Path

import fsspec

from benchmarks.report import publish
from streamxml.state.remote import Remote
from tests.broker import HOST, free_port, until

SIZES_MIB = (128, 1024)
LOGIN = "streamxml"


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
    os.environ |= {"MINIO_ROOT_USER": LOGIN, "MINIO_ROOT_PASSWORD": LOGIN}
    os.environ |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    port, rows = free_port(), []
    options = {"key": LOGIN, "secret": LOGIN, "endpoint_url": f"http://{HOST}:{port}"}
    command = ["minio", "server", "--quiet", "--address", f"{HOST}:{port}"]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([*command, "--certs-dir", folder, f"{folder}/objects"]) as server,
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
