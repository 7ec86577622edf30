import os
import signal
from pathlib import Path

import pytest
from live.producers import PRODUCERS
from live.stack import Stack
from rig import Zipper


def pytest_addoption(parser):
    parser.addoption("--producer", action="append", choices=PRODUCERS, help="all by default")
    parser.addoption("--seed", type=int, default=1)
    parser.addoption("--lives", type=int, default=8, help="how many seeds a cluster is put through")
    parser.addoption("--captures", type=Path, help="where to keep what the producers sent")


@pytest.fixture(scope="module")
def new_stack(request, tmp_path_factory):
    """Makes stacks that last until the module ends, with those producers that were asked for."""
    made = []

    def make(producers=PRODUCERS, brokers=1):
        asked = request.config.getoption("--producer") or PRODUCERS
        folder = tmp_path_factory.mktemp(request.module.__name__)
        made.append(Stack(folder, [name for name in producers if name in asked], brokers))
        return made[-1]

    yield make
    for stack in made:
        stack.kill()


@pytest.fixture(scope="module")
def stack(new_stack):
    stack = new_stack()
    stack.start_servers()
    stack.start_producers()
    return stack


@pytest.fixture(scope="module")
def zippers(stack):
    return {name: Zipper(stack, name, it.topics).start() for name, it in stack.producers.items()}


@pytest.fixture
def new_zipper(stack, request):
    """Makes services on the module's stack that last until the test ends."""
    made = []

    def make(topics, config="", **kafka):
        made.append(Zipper(stack, f"{request.node.name}-{len(made)}", topics, config, **kafka))
        return made[-1]

    yield make
    for zipper in made:
        zipper.kill()


def pytest_configure():
    # So that the servers are stopped then too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not os.path.exists(os.environ.get("ZIPPER", "")):
        raise pytest.UsageError("set ZIPPER to the binary's path, or run `make test-live`")
