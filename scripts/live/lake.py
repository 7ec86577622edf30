"""SeaweedFS as an S3 store with an Iceberg REST catalog, and Trino as a reader of that."""

import json
import subprocess
import urllib.request
from pathlib import Path
from typing import Any

from .server import HOST, Server, StackError, is_listening, java, tool, write_properties

# With none, a client would ask a cloud's metadata service.
CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "made-up-key",
    "AWS_SECRET_ACCESS_KEY": "made-up-secret",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
KEY, SECRET, REGION, _ = CREDENTIALS.values()


class Seaweed(Server):
    """Its buckets are `warehouse`, for tables, and `backups`. It takes anonymous calls too, or its catalog would want SigV4."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.endpoint = f"http://{HOST}:{self.port('s3')}"
        self.catalog = f"http://{HOST}:{self.port('iceberg')}"
        self.environment = {**CREDENTIALS, "AWS_ENDPOINT": self.endpoint, "AWS_ALLOW_HTTP": "true"}

    def start(self) -> None:
        keys = [{"accessKey": KEY, "secretKey": SECRET}]
        users: list[dict[str, object]] = [
            {"name": "test", "credentials": keys},
            {"name": "anonymous"},
        ]
        identities = [{**user, "actions": ["Admin", "Read", "Write", "List"]} for user in users]
        (self.folder / "s3.json").write_text(json.dumps({"identities": identities}))
        flags = [f"-ip={HOST}", f"-ip.bind={HOST}", "-dir=.", "-s3", "-master.telemetry=false"]
        flags += [
            "-master.raftHashicorp",
            "-master.electionTimeout=200ms",
            "-master.heartbeatInterval=100ms",
        ]
        flags += ["-master.volumeSizeLimitMB=64", "-volume.max=32", "-volume.minFreeSpace=0"]
        flags += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-s3.config=s3.json"]
        flags.append(f"-s3.port.iceberg={self.port('iceberg')}")
        for part in "s3", "filer", "master", "volume":
            flags += [
                f"-{part}.port={self.port(part)}",
                f"-{part}.port.grpc={self.port(part + '-grpc')}",
            ]
        self.spawn([tool("weed"), "-logtostderr", "server", *flags], {"HOME": str(self.folder)})
        self.await_(lambda: is_listening(self.port("iceberg")))
        subprocess.run(
            [
                tool("weed"),
                "shell",
                f"-master={HOST}:{self.port('master')}.{self.port('master-grpc')}",
            ],
            input="s3tables.bucket -create -name warehouse -account 000000000000\n"
            "s3.bucket.create -name backups\n",
            cwd=self.folder,
            text=True,
            capture_output=True,
            check=True,
        )


class Trino(Server):
    def start(self, seaweed: Seaweed) -> None:
        home = tool("trino") / "opt/trino-server"
        (self.folder / "plugin").mkdir()
        (self.folder / "plugin/iceberg").symlink_to(home / "plugin/iceberg")
        write_properties(
            self.folder / "etc/catalog/lake.properties",
            {
                "connector.name": "iceberg",
                "iceberg.catalog.type": "rest",
                "iceberg.rest-catalog.uri": seaweed.catalog,
                "hive.s3.endpoint": seaweed.endpoint,
                "hive.s3.path-style-access": "true",
                "hive.s3.region": REGION,
                "hive.s3.aws-access-key": KEY,
                "hive.s3.aws-secret-key": SECRET,
            },
        )
        config = write_properties(
            self.folder / "etc/config.properties",
            {
                "node.environment": "test",
                "node.bind-ip": HOST,
                "node.internal-address": HOST,
                "http-server.http.port": self.port(),
                "discovery.uri": f"http://{HOST}:{self.port()}",
            },
        )
        options = ["-Xmx2g", "-Djdk.attach.allowAttachSelf=true", f"-Dconfig={config}"]
        self.spawn(java([home / "lib/*"], *options, "io.trino.server.TrinoServer"), CREDENTIALS)
        self.await_(lambda: self.has_logged("SERVER STARTED"))

    def rows(self, sql: str) -> list[list[Any]]:
        rows = []

        def has_run() -> bool:
            try:
                rows.extend(self._run(sql))
            except StackError as error:
                # It answers before its worker has announced the catalog.
                if "No nodes available" in str(error):
                    return False
                raise
            return True

        self.await_(has_run)
        return rows

    def _run(self, sql: str) -> list[list[Any]]:
        headers = {"X-Trino-User": "test", "X-Trino-Client-Capabilities": "PARAMETRIC_DATETIME"}
        request = urllib.request.Request(
            f"http://{HOST}:{self.port()}/v1/statement", sql.encode(), headers
        )
        rows = []
        while True:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request
            ) as answer:
                page = json.load(answer)
            if "error" in page:
                raise StackError(f"Trino fails at {sql}: {page['error']['message']}")
            rows += page.get("data", [])
            if "nextUri" not in page:
                return rows
            request = urllib.request.Request(page["nextUri"], headers=headers)
