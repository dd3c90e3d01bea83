"""Serve S3 on loopback, migrate an experiment in it, print how to resume that, and wait."""

import logging
import os
import sys
from pathlib import Path

import boto3
import s3
from moto.server import ThreadedMotoServer

import rlckpt

logging.getLogger("werkzeug").setLevel(logging.ERROR)
port = int(os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2])
ThreadedMotoServer("127.0.0.1", port, verbose=False).start()
client = boto3.client("s3")
client.create_bucket(Bucket="store")
(report,) = rlckpt.migrate_tree(
    s3.put(client, Path(sys.argv[1]), "runs/asha"), to="2.61"
).experiments
print(repr(report.code), flush=True)
sys.stdin.read()
