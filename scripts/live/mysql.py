"""MySQL, with the settings of deploy/producers/mysql.cnf."""

import getpass
import secrets
import subprocess
from pathlib import Path
from typing import Any

import pymysql

from .server import HOST, PROJECT, Server, tool

Connection = pymysql.connections.Connection


class MySql(Server):
    def start(self) -> None:
        base = [
            str(tool("mysqld")),
            f"--defaults-file={PROJECT / 'deploy/producers/mysql.cnf'}",
            f"--user={getpass.getuser()}",
            f"--datadir={self.folder / 'data'}",
            "--innodb-redo-log-capacity=32M",
        ]
        is_new = not (self.folder / "data").exists()
        if is_new:
            subprocess.run([*base, "--initialize-insecure"], check=True, capture_output=True)
        self.spawn(
            [
                *base,
                f"--bind-address={HOST}",
                f"--port={self.port()}",
                "--socket=mysql.sock",
                "--mysqlx=OFF",
                "--default-time-zone=+00:00",
                "--performance-schema=OFF",
                "--character-set-server=utf8mb4",
                "--collation-server=utf8mb4_0900_ai_ci",
                # This release of Maxwell knows no other.
                "--mysql-native-password=ON",
                *([f"--init-file={self._first_statements()}"] if is_new else []),
            ]
        )
        self.await_(lambda: self.has_logged("ready for connections"))

    @property
    def password(self) -> str:
        """Every account's. Other users of the machine can reach the port, but not this file."""
        return (self.folder / "password").read_text()

    def _first_statements(self) -> Path:
        (self.folder / "password").write_text(secrets.token_hex(12))
        by = f"BY '{self.password}'"
        reading = "SELECT, REPLICATION SLAVE, REPLICATION CLIENT"
        script = self.folder / "accounts.sql"
        script.write_text(f"""
            SET sql_log_bin = 0;
            ALTER USER root@localhost IDENTIFIED {by};
            CREATE USER debezium IDENTIFIED {by};
            GRANT {reading}, RELOAD, SHOW DATABASES ON *.* TO debezium;
            CREATE USER canal IDENTIFIED WITH mysql_native_password {by};
            GRANT {reading} ON *.* TO canal;
            CREATE USER maxwell IDENTIFIED WITH mysql_native_password {by};
            GRANT {reading} ON *.* TO maxwell;
            GRANT ALL ON maxwell.* TO maxwell;
            CREATE USER zipper IDENTIFIED {by};
            GRANT SELECT, REPLICATION CLIENT ON *.* TO zipper;
        """)
        return script

    def url(self, user: str = "zipper") -> str:
        """For zipper's link."""
        return f"mysql://{user}:{self.password}@{HOST}:{self.port()}"

    def connect(self) -> Connection:
        """As root. Values come as MySQL's own text, in bytes."""
        return pymysql.connect(
            host=HOST,
            port=self.port(),
            user="root",
            password=self.password,
            charset="utf8mb4",
            autocommit=True,
            use_unicode=False,
            conv={},
            max_allowed_packet=64 << 20,
        )

    def run(self, *statements: str) -> list[tuple[Any, ...]]:
        """The last statement's rows."""
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def binlog_end(self) -> tuple[str, int]:
        file, position, *_ = self.run("SHOW BINARY LOG STATUS")[0]
        return file.decode(), int(position)

    def is_read_by(self, user: str) -> bool:
        threads = self.run("SHOW PROCESSLIST")
        return any(row[1].decode() == user and b"Binlog Dump" in row[4] for row in threads)

    def client(self, name: str = "mysql") -> list[str]:
        """The command of one of MySQL's own clients."""
        options = self.folder / "client.cnf"
        options.write_text(
            f"[client]\nhost={HOST}\nport={self.port()}\nuser=root\npassword={self.password}\n"
        )
        return [str(tool(name)), f"--defaults-file={options}"]
