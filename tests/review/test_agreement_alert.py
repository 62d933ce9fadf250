import numpy as np
import pytest

from benchmarks.labels import A_MONTH, labels_to_alert
from tests.rates import is_at_most
from tests.review.support import answers, label, play, staged


def days(stage, count, agrees):
    for _ in range(count):
        play(stage, answers(stage.draw, 60, wrong=0.3, agrees=agrees), 3600)
        label(stage.api)
        stage.wait(23 * 3600)
    return [alert for alert in stage.service.alerts.all() if alert.kind == "agreement"]


@pytest.mark.slow
@pytest.mark.parametrize("end", ["recovers", "accepted", "changed"])
def test_a_drift_fires_once_and_ends(end):
    # The earlier labels are long expired when the drift comes.
    with staged({"examples": {"keep": "20h"}}) as stage:
        assert days(stage, 5, 0.92) == []
        began = stage.now
        (alert,) = days(stage, 3, 0.6)
        assert (alert.state, abs(alert.began - began) < 1.1 * 86400) == ("firing", True)
        assert "calibration?criterion=faithful" in stage.api.get(f"/alerts/{alert.id}").text
        if end == "accepted":
            stage.api.post(f"/v1/alerts/{alert.id}/accept", json={"reason": "x"}).raise_for_status()
        if end == "changed":
            stage.restart(stage.service.config.varied(review=None))
            stage.wait(1)
        else:
            days(stage, 4, 0.6 if end == "accepted" else 0.95)
        (ended,) = days(stage, 0, 0)
        assert (ended.state, ended.accepted) == ("resolved", end == "accepted")


def test_a_fall_is_caught_within_150_labels():
    rng = np.random.default_rng(0)
    assert is_at_most(0.1, lambda _: labels_to_alert(rng, 300, 150, (0.9, 0.65)) > 150)


def test_a_steady_month_is_quiet():
    rng = np.random.default_rng(0)
    assert is_at_most(0.05, lambda _: labels_to_alert(rng, 0, A_MONTH, (0.9, 0.9)) <= A_MONTH)
