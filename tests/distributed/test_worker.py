"""Workers on real servers, stepped by hand so that a fault falls exactly where it hurts."""

import json
import time
from contextlib import suppress
from unittest.mock import Mock

import pytest
import redis
from kafka import TopicPartition

from antimode.backends.kafka.partitioner import shards_of
from antimode.backends.kafka.settings import KafkaSettings
from antimode.config import Config
from antimode.errors import UnavailableError
from antimode.guard.spec import RolloutSpec
from antimode.rollouts.guard_loop import Guard
from antimode.runtime.distributed import connect, open_inbox
from antimode.runtime.reports import profile_of, status_of
from antimode.runtime.service import Service
from antimode.state.watermark import log_watermark, read_positions
from antimode.traces.assembler import Assembler
from antimode.worker import relay
from antimode.worker.loop import Worker
from tests.distributed.traffic import ARMS, CONFIG, Traffic
from tests.events.otlp import spans
from tests.servers.server import wait_until

QUICK = {"guard": {"lateness": "1s", "unit_window": "1s", "interval": "10ms", "min_units": 10**9}}
FAR = next(unit for unit in map(str, range(99)) if shards_of([unit], 3, 0) == [2])
"""A unit that must be relayed from partition 0."""


class Stepped:
    def __init__(self, deployment, start="end", settings=None, **changes):
        self.deployment, self.traffic = deployment, Traffic()
        config = Config.parse(deployment.config | QUICK | changes)
        settings = settings or KafkaSettings(topic=deployment.topic, shards=3, start=start)
        self.log, self.store = connect(
            config.name, deployment.kafka.address, deployment.redis.url, settings, ephemeral=True
        )
        deployment.callback(self.store.close)
        deployment.callback(self.log.close)
        self.service = Service(config, self.log, self.store)
        self.worker = self.new_worker()
        self._guard = Guard(self.store, self.service.rollouts, lambda: None)
        wait_until(lambda: not self.log.trouble)

    def new_worker(self, **changes):
        config = Config.parse(self.deployment.config | QUICK | changes)
        return Worker(config, self.log, self.store, self.service.rollouts, lambda: None)

    def send(self, count, partition=None, timestamp_ms=None, **fields):
        lines = self.traffic.lines(count, **fields)
        self.deployment.produce(lines, partition=partition, timestamp_ms=timestamp_ms)

    def until(self, condition, worker=None):
        return wait_until(lambda: (worker or self.worker).run_once() and condition(), 120)

    @property
    def clock(self):
        return log_watermark(read_positions(self.store))

    def catch_up(self):
        now = time.time()
        self.until(lambda: self.clock > now)
        return status_of(self.service)

    def start_rollout(self):
        self.service.starts.start(RolloutSpec(name="v2", **ARMS))

    def look(self):
        self._guard.look(self.service.rollouts.latest("v2").id)
        return self.service.rollouts.get("v2")

    def rows(self, metric, window=86400):
        rows = profile_of(self.service, window, slice="all", metric=metric).rows
        return sum(row.n for row in rows)


@pytest.fixture
def stepped(deployment):
    stepped = Stepped(deployment)
    stepped.catch_up()
    return stepped


def crash(*_):
    raise UnavailableError("crashed")


def crash_after_relaying(stepped, monkeypatch, worker):
    """Leaves events on the relay whose origin has not committed them."""
    send = stepped.log.relay
    with monkeypatch.context() as patch:
        patch.setattr(stepped.log, "relay", lambda parcels: crash(send(parcels)))
        with pytest.raises(UnavailableError, match="crashed"):
            stepped.until(lambda: False, worker)


@pytest.mark.parametrize("parcel_bytes", [512 << 10, 2000])
def test_events_without_ids_count_once_though_relayed_twice(stepped, monkeypatch, parcel_bytes):
    monkeypatch.setattr(relay, "_PARCEL_BYTES", parcel_bytes)
    for _ in range(2):
        stepped.send(600, id=None)
        crash_after_relaying(stepped, monkeypatch, stepped.worker)
        stepped.worker = stepped.new_worker()
    stepped.send(100, id=None)
    status = stepped.catch_up()
    assert (status.counted, status.resends, stepped.rows("helpful")) == (1300, 0, 1300)


def test_a_topic_keyed_by_unit_needs_no_relay(stepped, monkeypatch):
    deployment = stepped.deployment
    deployment.admin.create_partitions({deployment.topic: 6})
    producer = deployment.new_producer()
    wait_until(lambda: len(stepped.log.cluster.survey().ends) == 12)
    monkeypatch.setattr(stepped.log, "relay", crash)
    sent = deployment.produce([stepped.traffic.event() for _ in range(400)], "unit", producer)
    assert {record.partition for record in sent} == set(range(6))
    stepped.until(lambda: status_of(stepped.service).counted == 400)


def test_a_worker_that_wakes_after_losing_its_shards_writes_nothing(stepped, monkeypatch):
    stepped.send(500, id=None)
    woken, running = stepped.new_worker(), stepped.service.rollouts.running

    def sleep_while_another_works():
        monkeypatch.undo()
        stepped.send(300, id=None)
        stepped.catch_up()
        return running()

    monkeypatch.setattr(stepped.service.rollouts, "running", sleep_while_another_works)
    woken.run_once()
    stepped.worker = woken
    status = stepped.catch_up()
    assert (status.counted, status.losses) == (800, [])


def test_the_clock_never_passes_an_event_that_is_unread_or_on_the_relay(stepped, monkeypatch):
    monkeypatch.setattr("antimode.worker.loop.SCORING_SECONDS", 0)
    monkeypatch.setattr("antimode.worker.scoring.SCORING_SECONDS", 0)
    monkeypatch.setattr("antimode.worker.loop._RELAYED_AT_ONCE", 1)
    for stamp in (time.time() + 365 * 86400, 0.001, time.time() - 30):
        stepped.send(15, partition=0, timestamp_ms=round(stamp * 1000), unit=FAR)
    sent = time.time()
    stepped.until(lambda: stepped.clock > sent)
    assert status_of(stepped.service).counted == stepped.rows("helpful", window=600) == 45
    assert stepped.clock <= time.time()


def test_a_backlog_with_wrong_timestamps_keeps_its_times_and_is_not_late(stepped):
    stepped.start_rollout()
    for pair in range(60):
        halves = [stepped.traffic.event(unit=None, pair=pair, variant=v) for v in ("v1", "v2")]
        stamp = [1, round(time.time() * 1000) + 10**10, None][pair % 3]
        for partition, half in enumerate(halves):
            line = json.dumps(half | {"time": time.time()}).encode()
            stepped.deployment.producer.send(
                stepped.deployment.topic, line, partition=partition, timestamp_ms=stamp
            )
    stepped.deployment.producer.flush()
    stepped.until(lambda: stepped.look().canary_units >= 60)
    assert set(stepped.look().left_out.model_dump().values()) == {0}


def test_a_topic_is_read_from_its_end_and_a_new_partition_from_its_start(deployment):
    deployment.produce(Traffic(1).lines(30))
    stepped = Stepped(deployment)
    stepped.send(20)
    deployment.admin.create_partitions({deployment.topic: 7})
    deployment.admin.wait_for_topics([deployment.topic])
    deployment.producer = deployment.new_producer()
    stepped.send(11, partition=6)
    assert stepped.catch_up().counted == 31


def test_from_the_beginning_only_committed_transactions_count(deployment):
    producer = deployment.new_producer(transactional_id=deployment.name)
    producer.init_transactions()
    for count, end in ((7, producer.commit_transaction), (5, producer.abort_transaction)):
        producer.begin_transaction()
        deployment.produce(Traffic(count).lines(count), producer=producer)
        end()
    status = Stepped(deployment, start="beginning").catch_up()
    assert (status.counted, status.backlog) == (7, 0)


def test_events_relayed_under_another_rubric_count_where_they_can(stepped, monkeypatch):
    stepped.start_rollout()
    stepped.send(40, partition=0, unit=FAR)
    rubric = {"helpful": CONFIG["rubric"]["helpful"], "cites": {"type": "regex", "pattern": "x"}}
    crash_after_relaying(stepped, monkeypatch, stepped.new_worker(rubric=rubric, slices=["plan"]))
    assert stepped.catch_up().counted == stepped.rows("helpful") == 40
    assert stepped.rows("correct") < 40
    rollout = stepped.look()
    assert rollout.verdict == "stop"
    assert "rubric" in rollout.causes


def assert_stopped_for_good(stepped, reason):
    rollout = stepped.look()
    assert (rollout.verdict, rollout.transitions[-1].causes) == ("stop", ["loss"])
    assert reason in rollout.reason
    stepped.service.rollouts.override("v2", "resume", "try anyway", "test")
    held = stepped.look()
    assert (held.verdict, "loss" in held.causes) == ("wait", True)
    stepped.service.rollouts.override("v2", "revert", "start again", "test")
    stepped.start_rollout()
    assert "loss" not in stepped.look().causes


def test_a_log_truncated_past_our_offset_is_a_loss(stepped):
    stepped.start_rollout()
    stepped.send(10, partition=1)
    assert stepped.catch_up().counted == 10
    stepped.log._reader.close()  # As a restart would, so that nothing is fetched ahead.
    stepped.send(50, partition=1)
    stepped.deployment.admin.delete_records({TopicPartition(stepped.deployment.topic, 1): 40})
    status = stepped.catch_up()
    reason = f"30 records of {stepped.deployment.topic}/1 were deleted before they were read"
    assert (status.counted, [loss.reason for loss in status.losses]) == (30, [reason])
    assert_stopped_for_good(stepped, reason)


def test_a_corrupt_batch_is_a_loss_and_the_rest_is_read(stepped):
    deployment = stepped.deployment
    stepped.start_rollout()
    stepped.log._reader.close()  # So that nothing is fetched ahead.
    producer = deployment.new_producer(linger_ms=10_000)
    for count, mark in ((10, "sound"), (37, "to be damaged"), (20, "sound")):
        deployment.produce(stepped.traffic.lines(count, note=mark), partition=1, producer=producer)
    stepped.send(5, partition=2)
    [segment] = (deployment.kafka.folder / "data" / f"{deployment.topic}-1").glob("*.log")
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(b"to be damaged"))
        file.write(b"X")
    status = stepped.catch_up()
    reason = f"37 records of {deployment.topic}/1, from offset 10, are in a corrupt batch"
    assert (status.counted, [loss.reason for loss in status.losses]) == (35, [reason])
    assert_stopped_for_good(stepped, reason)


def test_records_deleted_unread_from_an_otlp_topic_are_a_loss(deployment):
    settings = KafkaSettings(otlp_topics=deployment.topic, topic=None, shards=3)
    stepped = Stepped(deployment, settings=settings)
    stepped.start_rollout()
    inbox, service = open_inbox(stepped.log, stepped.store), stepped.service
    deployment.callback(inbox.close)
    deployment.produce([spans.traces(spans.span(1, 1, spans.chat("hi")))] * 9, partition=0)
    deployment.admin.delete_records({TopicPartition(deployment.topic, 0): 4})
    assembler = Assembler(service.config, inbox, stepped.store, service.ingest, 0.25)
    wait_until(lambda: assembler.step() and status_of(service).losses)
    assert_stopped_for_good(stepped, f"4 records of {deployment.topic}/0 were deleted")


def test_scored_text_is_deleted_from_our_topics_and_no_other(deployment):
    settings = KafkaSettings(topic=deployment.topic, shards=3, keep_scored="300ms")
    stepped = Stepped(deployment, settings=settings)
    cluster, service = stepped.log.cluster, stepped.service
    inbox = open_inbox(stepped.log, stepped.store)
    deployment.callback(inbox.close)

    def held(*topics):
        bounds = map(cluster.bounds, cluster.survey(list(topics)).ends)
        return sum(end - first for first, end in bounds)

    service.ingest.accept(stepped.traffic.lines(50))
    stepped.send(20)
    inbox.put([b"a span"])
    time.sleep(0.6)
    assert held(cluster.events, cluster.spans) == 51  # Nothing goes before it is scored.
    assembler = Assembler(service.config, inbox, stepped.store, service.ingest, 0.1)
    stepped.until(lambda: assembler.step() and not held(*cluster.own_topics))
    status = stepped.catch_up()
    assert (status.counted, status.losses, held(deployment.topic)) == (70, [], 20)


def test_a_topic_created_again_is_a_loss_and_is_read_from_its_start(stepped, monkeypatch):
    deployment = stepped.deployment
    stepped.send(40, partition=0, id=None)
    stepped.catch_up()
    deployment.admin.delete_topics([deployment.topic])
    wait_until(lambda: "no topic" in (stepped.log.trouble or ""))
    # The worker reaches the new topic before a survey does.
    with monkeypatch.context() as patch:
        patch.setattr(stepped.log.cluster, "survey", Mock(side_effect=UnavailableError("slow")))
        wait_until(lambda: stepped.log.trouble == "slow")
        deployment.create_topic(4)
        deployment.producer = deployment.new_producer()
        stepped.send(60, partition=0, id=None)
        with suppress(UnavailableError):
            for _ in range(30):
                stepped.worker.run_once()
    wait_until(lambda: not stepped.log.trouble)
    status = stepped.catch_up()
    assert status.counted == 100
    assert "deleted and created again" in status.losses[0].reason


def test_a_store_that_goes_back_is_a_loss_and_its_counts_are_made_good(stepped):
    stepped.start_rollout()
    stepped.send(100, id=None)
    stepped.catch_up()
    with redis.Redis.from_url(stepped.deployment.redis.url) as client:
        ours = f"antimode:{stepped.deployment.name}:*"
        backup = {key: client.dump(key) for key in client.keys(ours)}
        stepped.send(200, id=None)
        stepped.catch_up()
        client.delete(*client.keys(ours))
        for key, dumped in backup.items():
            client.restore(key, 0, dumped)
    assert stepped.catch_up().counted == stepped.rows("helpful") == 300
    assert_stopped_for_good(stepped, "the store came back with an older state")
