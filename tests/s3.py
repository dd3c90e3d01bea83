"""moto's S3 on loopback, for the tests and the benchmarks."""

import logging
from contextlib import contextmanager

from moto.server import ThreadedMotoServer


@contextmanager
def server():
    """Gives its address. All that run in one process hold the same buckets."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    try:
        yield "http://{}:{}".format(*moto.get_host_and_port())
    finally:
        moto.stop()


def environment(address):
    """The variables that point a client at it, and nowhere else."""
    return {
        "AWS_ENDPOINT_URL": address,
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
    }


def put(client, folder, prefix):
    """Into the bucket `store`."""
    for file in folder.rglob("*"):
        if file.is_file():
            key = f"{prefix}/{file.relative_to(folder).as_posix()}"
            client.put_object(Bucket="store", Key=key, Body=file.read_bytes())
    return f"s3://store/{prefix}"
