import subprocess

from tests.servers.server import (
    HOST,
    INSTALLED,
    PASSWORD,
    MissingProgramError,
    Server,
    free_port,
    program,
    self_signed,
)

_JARS = INSTALLED / "kafka"
_USER = "antimode"
_SMALL_AND_QUICK = {
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "log.index.size.max.bytes": 1 << 20,
    # A killed broker cannot register again until its last session has run out.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,
}


class Kafka(Server):
    """One KRaft node at `address`, which creates no topic unasked.

    With `sasl_ssl` it has a second listener, and `secure_client` holds kafka-python's arguments
    for it. A third, at `mutual_tls`, wants `certificate` from its clients.
    `settings` are further broker properties. With `joins`, it is that node's second broker.
    """

    def __init__(self, folder, *, sasl_ssl=False, settings=None, joins=None):
        super().__init__(folder)
        if not any(_JARS.glob("kafka_*.jar")):
            raise MissingProgramError("Apache Kafka")
        self.controller = controller = joins.controller if joins else f"{HOST}:{free_port()}"
        listeners = f"PLAINTEXT://{self.address}"
        security = {}
        if sasl_ssl:
            security = self._secure()
            listeners += f",SASL_SSL://{self.secure_client['bootstrap_servers']}"
            listeners += f",SSL://{self.mutual_tls}"
        properties = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": (
                "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL"
            ),
            "log.dirs": "data",
            **_SMALL_AND_QUICK,
            **security,
            **(settings or {}),
        }
        if joins:
            properties |= {"process.roles": "broker", "node.id": 2, "listeners": listeners}
        lines = (f"{key}={value}\n" for key, value in properties.items())
        (self.folder / "server.properties").write_text("".join(lines))
        storage = "kafka.tools.StorageTool format -t YW50aW1vZGUtdGVzdHMtMQ -c server.properties"
        if sasl_ssl:
            storage += f" --add-scram SCRAM-SHA-512=[name={_USER},password={PASSWORD}]"
        subprocess.run(_java(*storage.split()), cwd=self.folder, check=True, capture_output=True)

    def command(self):
        return _java("kafka.Kafka", "server.properties")

    def ready(self):
        return "Kafka Server started" in self.log.read_text()

    def _secure(self):
        certificate, key = self_signed(self.folder)
        (self.folder / "keystore.pem").write_text(key.read_text() + certificate.read_text())
        self.certificate, self.key, self.mutual_tls = certificate, key, f"{HOST}:{free_port()}"
        self.secure_client = {
            "bootstrap_servers": f"{HOST}:{free_port()}",
            "security_protocol": "SASL_SSL",
            "ssl_cafile": str(certificate),
            "sasl_mechanism": "PLAIN",
            "sasl_plain_username": _USER,
            "sasl_plain_password": PASSWORD,
        }
        login = "org.apache.kafka.common.security.plain.PlainLoginModule"
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": certificate,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                f'{login} required user_{_USER}="{PASSWORD}";'
            ),
        }


def _java(*arguments):
    quick_start = ["-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
    return [program("java"), *quick_start, "-cp", f"{_JARS}/*", *arguments]
