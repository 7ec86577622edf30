"""HDFS with two NameNodes, as the name service `lake`."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from xml.sax.saxutils import escape

from .security import REALM, Kdc
from .server import HOST, Properties, Server, java, tool

LAUNCHER = Path(__file__).parent / "hadoop/HdfsLauncher.java"
NODES = ["nn0", "nn1"]


def write_site(folder: Path, settings: Properties, parts: Sequence[str] = ("core", "hdfs")) -> None:
    properties = "".join(
        f"<property><name>{name}</name><value>{escape(str(value))}</value></property>\n"
        for name, value in settings.items()
    )
    folder.mkdir(exist_ok=True)
    for part in parts:
        (folder / f"{part}-site.xml").write_text(f"<configuration>\n{properties}</configuration>")


class Hdfs(Server):
    def __init__(self, folder: Path, kdc: Kdc | None = None) -> None:
        """With `kdc`, it needs Kerberos and encrypts all that it sends."""
        super().__init__(folder)
        self.kdc, self.conf_dir = kdc, folder / "client"

    def _security(self) -> Properties:
        if not self.kdc:
            return {}
        settings = {
            "hadoop.security.authentication": "kerberos",
            "hadoop.rpc.protection": "privacy",
            "dfs.data.transfer.protection": "privacy",
            "dfs.block.access.token.enable": "true",
            "ignore.secure.ports.for.testing": "true",
        }
        for part in "namenode", "datanode", "web.authentication":
            keytab = "kerberos.keytab" if "." in part else "keytab.file"
            settings[f"dfs.{part}.kerberos.principal"] = f"hdfs/{HOST}@{REALM}"
            settings[f"dfs.{part}.{keytab}"] = str(self.kdc.folder / "hdfs.keytab")
        return settings

    def _java(self, conf_dir: Path, *arguments: object) -> list[str]:
        realm = [f"-Djava.security.krb5.conf={self.kdc.folder}/krb5.conf"] if self.kdc else []
        return java([conf_dir, tool("hadoop") / "*"], *realm, *arguments)

    def start(self) -> None:
        if self.kdc:
            self.kdc.add("hdfs", f"hdfs/{HOST}")
        provider = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
        addresses = {
            f"dfs.namenode.rpc-address.lake.{it}": f"{HOST}:{self.port(it)}" for it in NODES
        }
        write_site(
            self.conf_dir,
            {
                "fs.defaultFS": "hdfs://lake",
                "dfs.nameservices": "lake",
                "dfs.ha.namenodes.lake": ",".join(NODES),
                "dfs.client.failover.proxy.provider.lake": provider,
                "dfs.replication": 1,
                **addresses,
                **self._security(),
            },
        )
        quick = {"dfs.heartbeat.interval": 1, "dfs.namenode.safemode.extension": 0}
        write_site(self.folder / "server", {**quick, **self._security()})
        self.spawn(self._java(self.folder / "server", LAUNCHER, *map(self.port, NODES)))
        self.await_((self.folder / "ready").exists)

    def order(self, verb: str, node: int) -> None:
        """`stop`, `start` or `activate` a NameNode."""
        (self.folder / "next").write_text(f"{verb} {node}")
        (self.folder / "next").rename(self.folder / "order")
        self.await_(lambda: not (self.folder / "order").exists())

    def shell_command(self, *arguments: object) -> list[str]:
        """Hadoop's own `hadoop fs`."""
        return self._java(self.conf_dir, "org.apache.hadoop.fs.FsShell", *arguments)

    def shell(self, *arguments: object) -> str:
        command = self.shell_command(*arguments)
        env = {**os.environ, **(self.kdc.environment(self.folder) if self.kdc else {})}
        return subprocess.run(
            command, env=env, check=True, stdout=subprocess.PIPE, text=True
        ).stdout
