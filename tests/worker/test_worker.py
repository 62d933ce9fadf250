import json

from antimode.config import Config
from antimode.ingest.scoring import Scorer
from antimode.runtime.reports import status_of
from antimode.runtime.service import Service
from tests.servers.server import wait_until


def test_a_record_that_breaks_the_reader_is_a_dead_letter_without_its_text(tmp_path, monkeypatch):
    score = Scorer.score_all

    def fragile(self, events, known):
        return score(self, [{"fine": event}[event.output] for event in events], known)

    monkeypatch.setattr(Scorer, "score_all", fragile)
    config = Config.parse({"rubric": {"good": {"type": "provided"}}})
    with Service.embedded(config, tmp_path) as service:
        service.ingest.accept(json.dumps({"output": text}).encode() for text in ("private", "fine"))
        status = wait_until(lambda: (found := status_of(service)).counted and found)
    assert [d.reason for d in status.recent_dead_letters] == ["reading it failed with KeyError"]
