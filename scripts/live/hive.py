"""Hive's metastores on Derby, and the command line of Hive 2.3, whose jars come with Spark 3."""

import subprocess
from pathlib import Path

from .hdfs import Hdfs, write_site
from .security import REALM, Kdc
from .server import HOST, Properties, Server, StackError, is_listening, java, tool

LAUNCHER = Path(__file__).parent / "hive/MetastoreLauncher.java"


def spark_jars() -> Path:
    return next(tool("pyspark3").parents[1].glob("lib/*/site-packages/pyspark/jars"))


class Metastore(Server):
    def __init__(
        self, folder: Path, release: int, hdfs: Hdfs | None = None, kdc: Kdc | None = None
    ) -> None:
        """Release 4 has no lock tables, as no jar holds their schema. Only it takes `kdc`."""
        super().__init__(folder)
        self.release, self.hdfs, self.kdc = release, hdfs, kdc
        self.url = f"thrift://{HOST}:{self.port()}"
        self.warehouse = "hdfs://lake/warehouse" if hdfs else f"file:{folder}/warehouse"

    def _conf_dirs(self, name: str, settings: Properties) -> list[Path]:
        write_site(self.folder / name, settings, ["hive"] if self.hdfs else ["hive", "core"])
        return [self.folder / name, *([self.hdfs.conf_dir] if self.hdfs else [])]

    def start(self) -> None:
        settings: dict[str, object] = {
            "javax.jdo.option.ConnectionURL": "jdbc:derby:database;create=true",
            "datanucleus.schema.autoCreateAll": "true",
            "hive.metastore.schema.verification": "false",
            "hive.metastore.warehouse.dir": f"{self.warehouse}/managed",
            "hive.metastore.warehouse.external.dir": self.warehouse,
            "hive.metastore.thrift.bind.host": HOST,
            "metastore.thrift.bind.host": HOST,
        }
        if self.release > 2:
            packages = "org.apache.hadoop.hive.metastore"
            settings["metastore.expression.proxy"] = f"{packages}.DefaultPartitionExpressionProxy"
            settings["metastore.task.threads.always"] = f"{packages}.events.EventCleanerTask"
            settings["metastore.housekeeping.threads.on"] = "false"
        options = ["-Dderby.system.durability=test"]
        # For the filters that Hive sends as Kryo's objects.
        options += [
            f"--add-opens=java.base/java.{it}=ALL-UNNAMED" for it in ("util", "net", "lang")
        ]
        if self.kdc:
            self.kdc.add("hive", f"hive/{HOST}")
            options.append(f"-Djava.security.krb5.conf={self.kdc.folder}/krb5.conf")
            settings |= {
                "hadoop.security.authentication": "kerberos",
                "hadoop.rpc.protection": "privacy",
                "metastore.sasl.enabled": "true",
                "metastore.kerberos.principal": f"hive/{HOST}@{REALM}",
                "metastore.kerberos.keytab.file": self.kdc.folder / "hive.keytab",
            }
        main: list[object] = [LAUNCHER, self.port()]
        jars = [spark_jars() / "*"]
        if self.release == 3:
            jars.insert(0, tool("metastore3") / "*")
        elif self.release == 4:
            main = ["org.apache.hadoop.hive.metastore.HiveMetaStore", "-p", self.port()]
            # Its own choice of Hadoop is too old for Java 17.
            own = [it for it in tool("metastore4").glob("*.jar") if "hadoop-" not in it.name[:7]]
            jars = [*tool("hadoop").glob("hadoop-client-*"), *own]
        self.spawn(java([*self._conf_dirs("server", settings), *jars], *options, *main))
        self.await_(lambda: is_listening(self.port()))

    def hive(self, sql: str) -> list[list[str]]:
        """The rows that Hive's command line prints."""
        settings = {
            "hive.metastore.uris": self.url,
            "hive.cbo.enable": "false",
            "hive.async.log.enabled": "false",
            "hive.exec.local.scratchdir": self.folder / "scratch",
            "hive.exec.scratchdir": f"file://{self.folder}/scratch-all",
            "hive.downloaded.resources.dir": self.folder / "scratch",
            "hive.querylog.location": self.folder / "scratch",
        }
        classpath = [*self._conf_dirs("client", settings), spark_jars() / "*"]
        command = java(classpath, "org.apache.hadoop.hive.cli.CliDriver", "-S", "-e", sql)
        done = subprocess.run(
            [tool("java8"), *command[1:]],
            cwd=self.folder,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise StackError(f"Hive fails at {sql}:\n{done.stderr[-3000:]}")
        # Log4j warns on stdout.
        lines = (it for it in done.stdout.splitlines() if "StatusConsoleListener" not in it)
        return [line.split("\t") for line in lines]
