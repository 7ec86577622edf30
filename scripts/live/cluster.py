"""zipper nodes, each in a network namespace of its own, whose every link can be cut."""

import contextlib
import ctypes
import fcntl
import itertools
import json
import os
import socket
import struct
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .kafka import Kafka
from .lake import Seaweed
from .server import HOST, Server, StackError

CLONE_NEWNET = 0x40000000
SET_INTERFACE_FLAGS = 0x8914
UP = 1


def _unshare() -> None:
    if ctypes.CDLL(None).unshare(CLONE_NEWNET):
        raise StackError("a network namespace needs root")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH14x", b"lo", UP))


class Node(Server):
    def __init__(self, cluster: "Cluster", number: int, is_isolated: bool) -> None:
        super().__init__(cluster.folder / f"node-{number}")
        self.cluster, self.name, self.own_port = cluster, f"node-{number}", self.port()
        # What this thread opens or starts is in the namespace.
        self.inside = ThreadPoolExecutor(1)
        if is_isolated:
            self.inside.submit(_unshare).result()
        # Of `kafka`, `store` and `nodes`. Their bytes are held back, as by a dead switch.
        self.cut: set[str] = set()
        self.listeners: list[socket.socket] = []

    def link(self, kind: str, port: int, peer: "Node | None" = None) -> None:
        """Leads that port here to the same one outside, or in the peer's namespace."""
        listener = self.inside.submit(socket.create_server, (HOST, port)).result()
        self.listeners.append(listener)

        def await_link() -> None:
            while kind in self.cut or (peer and kind in peer.cut):
                time.sleep(0.05)

        def pump(source: socket.socket, sink: socket.socket) -> None:
            with contextlib.suppress(OSError):
                while data := source.recv(1 << 16):
                    await_link()
                    sink.sendall(data)
            await_link()
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_WR)

        def relay(near: socket.socket) -> None:
            far = peer.inside.submit(socket.socket).result() if peer else socket.socket()
            with near, far, contextlib.suppress(OSError):
                far.connect((HOST, port))
                for end in near, far:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                back = _in_background(pump, far, near)
                pump(near, far)
                back.join()

        def accept() -> None:
            with contextlib.suppress(OSError):
                while True:
                    _in_background(relay, listener.accept()[0])

        _in_background(accept)

    def start(self) -> None:
        if self.log.exists():
            with (self.folder / "earlier.log").open("a") as earlier:
                earlier.write(self.log.read_text())
        command = [self.cluster.binary, "run"]
        self.inside.submit(self.spawn, command, self._environment()).result()
        self.await_(lambda: self.has_logged("listening on"))

    def _environment(self) -> dict[str, str]:
        own = {"NODE": self.name, "PORT": str(self.own_port)}
        return {**self.cluster.seaweed.environment, **own}

    def attempt(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        """Through its socket, which no namespace hides."""
        return subprocess.run(
            [self.cluster.binary, *map(str, arguments), "--format", "jsonl"],
            cwd=self.folder,
            env={**os.environ, **self._environment()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )

    def rows(self, *arguments: object) -> list[dict[str, Any]] | None:
        """`None` if the command fails."""
        done = self.attempt(*arguments)
        return None if done.returncode else [json.loads(it) for it in done.stdout.splitlines()]


def _numbers(text: str) -> list[int]:
    """From `0-2,5`."""
    runs = [it.split("-") for it in text.split(",") if it]
    return [number for run in runs for number in range(int(run[0]), int(run[-1]) + 1)]


def _in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


class Cluster:
    """It reads the topic that has its folder's name. No node is started."""

    def __init__(
        self,
        folder: Path,
        binary: str,
        servers: tuple[Kafka, Seaweed],
        settings: str = "",
        size: int = 3,
        is_isolated: bool = True,
    ) -> None:
        (kafka, self.seaweed), self.folder, self.binary = servers, folder, binary
        self.nodes = [Node(self, number, is_isolated) for number in range(size)]
        for node in self.nodes:
            if is_isolated:
                node.link("kafka", int(kafka.address.rpartition(":")[2]))
                node.link("store", self.seaweed.port("s3"))
                for peer in self.nodes:
                    if peer is not node:
                        node.link("nodes", peer.own_port, peer)
            (node.folder / "zipper.toml").write_text(f"""
                listen = "{HOST}:0"
                access.admin_token = "made-up-admin-token"
                kafka.brokers = "{kafka.address}"
                kafka.topics = ["{folder.name}"]
                backup.url = "s3://backups/{folder.name}"
                cluster.name = "{folder.name}"
                cluster.node = "${{NODE}}"
                cluster.listen = "{HOST}:${{PORT}}"
                {settings}
            """)

    def having(self, role: str, asked: Node) -> list[Node]:
        """The nodes that `status` gives this role."""
        names = {it["node"] for it in asked.rows("status") or [] if it.get("role") == role}
        return [node for node in self.nodes if node.name in names]

    def is_even(self, asked: Node, shards: int) -> bool:
        """Whether every node is up to date, and holds its part of two copies of each shard."""
        rows = [it for it in asked.rows("status") or [] if it.get("role") in ("owner", "standby")]
        if len(rows) != len(self.nodes) or any(it["frames_behind"] for it in rows):
            return False
        held = [_numbers(it.get("shards", "")) for it in rows]
        is_twice = sorted(itertools.chain(*held)) == sorted([*range(shards)] * 2)
        return shards == 1 or (is_twice and max(map(len, held)) <= min(map(len, held)) + 1)

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()
            node.cut.clear()
            while node.listeners:
                with node.listeners.pop() as listener:
                    listener.shutdown(socket.SHUT_RDWR)
