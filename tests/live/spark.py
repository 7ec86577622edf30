"""A Spark 3.5 session that runs the SQL it is sent. It has a Python of its own, which runs this file."""

import json
import os
import subprocess
import sys


class Spark:
    def __init__(self, folder, settings, env):
        from live.server import tool

        folder.mkdir(exist_ok=True)
        jars = ":".join(map(str, tool("iceberg-spark").glob("*.jar")))
        self.log = folder / "log"
        self.process = subprocess.Popen(
            [
                tool("pyspark3"),
                __file__,
                json.dumps({"spark.driver.extraClassPath": jars, **settings}),
            ],
            cwd=folder,
            env={**os.environ, **env, "SPARK_LOCAL_IP": "127.0.0.1", "TZ": "UTC"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log.open("w"),
            text=True,
        )

    def sql(self, statement):
        print(json.dumps(statement), file=self.process.stdin, flush=True)
        answer = next((it for it in self.process.stdout if it.startswith('{"')), None)
        assert answer, self.log.read_text()[-3000:]
        assert "rows" in json.loads(answer), json.loads(answer)["error"][:3000]
        return json.loads(answer)["rows"]

    def stop(self):
        self.process.communicate()


def serve(settings):
    from py4j.protocol import Py4JJavaError
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[2]")
    for name, value in {
        "spark.ui.enabled": "false",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        **settings,
    }.items():
        builder = builder.config(name, value)
    spark = builder.getOrCreate()
    for line in sys.stdin:
        try:
            answer = {"rows": spark.sql(json.loads(line)).collect()}
        except (PySparkException, Py4JJavaError) as error:
            answer = {"error": str(error)}
        print(json.dumps(answer, default=str), flush=True)
    spark.stop()


if __name__ == "__main__":
    serve(json.loads(sys.argv[1]))
