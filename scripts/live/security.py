"""A Kafka with a listener for each way of logging in, and a Kerberos realm for it."""

import os
import secrets
import subprocess
from pathlib import Path

import trustme
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from .kafka import Kafka
from .server import HOST, Server, is_listening, tool

REALM = "ZIPPER.TEST"
PASSWORD = secrets.token_hex(12)
LOGINS = "org.apache.kafka.common.security"


class Kdc(Server):
    def environment(self, client: Path) -> dict[str, str]:
        """For a client that keeps its tickets in that folder."""
        return {
            "KRB5_CONFIG": str(self.folder / "krb5.conf"),
            "KRB5_KDC_PROFILE": str(self.folder / "krb5.conf"),
            "KRB5CCNAME": f"FILE:{client / 'tickets'}",
            "PATH": f"{os.environ['PATH']}:{tool('kerberos') / 'bin'}:{tool('kerberos') / 'sbin'}",
        }

    def run(self, *command: str, env: dict[str, str] | None = None) -> None:
        env = {**os.environ, **(env or self.environment(self.folder))}
        subprocess.run(command, env=env, cwd=self.folder, check=True, capture_output=True)

    def start(self) -> None:
        address = f"{HOST}:{self.port()}"
        (self.folder / "krb5.conf").write_text(f"""
[libdefaults]
default_realm = {REALM}
dns_lookup_kdc = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
[realms]
{REALM} = {{
kdc = {address}
kdc_listen = {address}
kdc_tcp_listen = {address}
database_name = {self.folder}/principals
key_stash_file = {self.folder}/stash
}}
""")
        self.run("kdb5_util", "create", "-s", "-P", PASSWORD)
        self.add("kafka", f"kafka/{HOST}")
        self.add("zipper", "zipper")
        self.spawn([tool("kerberos") / "sbin/krb5kdc", "-n"], self.environment(self.folder))
        self.await_(lambda: is_listening(self.port()))

    def add(self, name: str, principal: str) -> None:
        """Leaves its key in NAME.keytab."""
        self.run("kadmin.local", "addprinc", "-randkey", principal)
        self.run("kadmin.local", "ktadd", "-k", f"{name}.keytab", principal)

    def kinit(self, env: dict[str, str]) -> None:
        self.run("kinit", "-k", "-t", "zipper.keytab", "zipper", env=env)


class SecureKafka:
    """The user `zipper` may do only what ACLs allow. The plain listener may do anything."""

    def __init__(self, folder: Path, kafka: Kafka) -> None:
        self.folder, self.kafka, self.kdc = folder, kafka, Kdc(folder / "kdc")

    def _issue(self, name: str, authority: trustme.CA) -> Path:
        leaf = authority.issue_cert(HOST, common_name=name)
        # Java reads a key only as PKCS #8.
        key = load_pem_private_key(leaf.private_key_pem.bytes(), None)
        pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        (self.folder / f"{name}.pem").write_bytes(pem + leaf.cert_chain_pems[0].bytes())
        return self.folder / f"{name}.pem"

    def start(self) -> None:
        self.kdc.start()
        ours, strangers = trustme.CA(), trustme.CA()
        ours.cert_pem.write_to_path(self.folder / "ca.pem")
        strangers.cert_pem.write_to_path(self.folder / "stranger-ca.pem")
        self._issue("zipper", ours)
        self._issue("stranger", strangers)
        scram = f"{LOGINS}.scram.ScramLoginModule required;"
        logins = {
            "plain": f'{LOGINS}.plain.PlainLoginModule required user_zipper="{PASSWORD}";',
            "scram-sha-256": scram,
            "scram-sha-512": scram,
            "gssapi": "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true "
            f'storeKey=true keyTab="{self.kdc.folder}/kafka.keytab" principal="kafka/{HOST}";',
        }
        settings = {
            "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,"
            "TLS:SSL,MUTUAL:SSL,SASL:SASL_SSL",
            "listener.name.mutual.ssl.client.auth": "required",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._issue("broker", ours),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.folder / "ca.pem",
            "ssl.principal.mapping.rules": "RULE:^.*CN=([^,]*).*$/$1/",
            "sasl.enabled.mechanisms": ",".join(logins).upper(),
            "sasl.kerberos.service.name": "kafka",
            **{f"listener.name.sasl.{name}.sasl.jaas.config": it for name, it in logins.items()},
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }
        users = [f"--add-scram=SCRAM-SHA-{n}=[name=zipper,password={PASSWORD}]" for n in (256, 512)]
        options = [f"-Djava.security.krb5.conf={self.kdc.folder / 'krb5.conf'}"]
        self.kafka.format(["TLS", "MUTUAL", "SASL"], settings, options, users)
        self.kafka.start()

    def login(self, way: str) -> tuple[str, dict[str, object]]:
        """`kafka.brokers` and `kafka.options`, for TLS, mutual TLS or a SASL mechanism."""
        options: dict[str, object] = {"ssl.ca.location": self.folder / "ca.pem"}
        listener = {"TLS": "TLS", "mutual TLS": "MUTUAL"}.get(way, "SASL")
        options["security.protocol"] = "SASL_SSL" if listener == "SASL" else "SSL"
        if listener == "MUTUAL":
            own = self.folder / "zipper.pem"
            options |= {"ssl.certificate.location": own, "ssl.key.location": own}
        elif way == "GSSAPI":
            keytab = self.kdc.folder / "zipper.keytab"
            options |= {"sasl.kerberos.principal": "zipper", "sasl.kerberos.keytab": keytab}
        elif listener == "SASL":
            options |= {"sasl.username": "zipper", "sasl.password": PASSWORD}
        if listener == "SASL":
            options["sasl.mechanism"] = way
        return f"{HOST}:{self.kafka.brokers[0].port(listener)}", options
