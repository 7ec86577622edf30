"""Runs a real broker until its input ends: broker.py PARTITIONS TOPIC...

It prints the address once the topics exist.
"""

import sys
import tempfile
from pathlib import Path

from backlog import fast_kafka


def main(partitions: str, *topics: str) -> None:
    with tempfile.TemporaryDirectory() as scratch, fast_kafka(Path(scratch)) as kafka:
        for topic in topics:
            kafka.create(topic, int(partitions))
        print(kafka.address, flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
