"""What the views say, without a browser."""

import json
import re
import time
from unittest.mock import Mock

import httpx
import pytest
from markupsafe import Markup

import antimode
from antimode.config import Config
from antimode.guard.decision import Check, Decision, SliceCount
from antimode.judging.job import JudgeStatus
from antimode.monitor.alert import Alert
from antimode.monitor.distribution import Series
from antimode.monitor.profile import profile_row
from antimode.web.page.charts import heatmap
from antimode.web.page.decision import DecisionView, gauge
from antimode.web.page.files import decision_html, profile_html
from antimode.web.page.words import number, percent
from tests.servers.server import wait_until
from tests.web.page.support import CONFIG, pairs


def text_of(page):
    return Markup(
        re.search(r"<main.*?</main>", page, re.DOTALL)[0].replace("><", "> <")
    ).striptags()


def test_the_first_event_that_the_page_suggests_is_scored(serve):
    site = serve()
    site.send([json.loads(re.search(r"-d '(.*?)'", text_of(site.api.get("/").text))[1])])
    assert "Received 1 Scored 1 Unscored 0" in text_of(site.api.get("/").text)


def test_an_address_that_names_nothing_gets_a_page_that_says_why(serve):
    site = serve()
    site.start()
    for view, status, cause in [
        ("/rollouts/r2", 404, "no rollout 'r2'"),
        ("/rollouts/r1?attempt=7", 404, "no attempt 7"),
        ("/rollouts/r1?attempt=x", 400, "a whole number"),
        ("/nowhere", 404, "nothing at this address"),
        ("/distributions?page=0", 400, "it must be at least 1"),
        ("/alerts/abc", 404, "no alert 'abc'"),
        ("/distributions?metric=helpfull", 400, "did you mean 'helpful'"),
        ("/distributions?window=soon", 400, "not a duration"),
        ("/distributions?variant=x&slice=y&page=9&window=9999d", 200, "No events from x"),
    ]:
        reply = site.api.get(view, headers={"Accept": "text/html"})
        assert (reply.status_code, cause in text_of(reply.text)) == (status, True), view


def test_every_metric_has_a_view_even_without_values(serve):
    site = serve()
    site.send([{"variant": "old", "language": "en", "cost_usd": 0, "error": "timeout"}] * 40)
    for metric in site.service.config.metrics:
        reply = site.api.get("/distributions", params={"metric": metric.name})
        assert reply.status_code == 200
        assert metric.name in text_of(reply.text)


def test_a_promotion_does_not_pass_over_a_stop_that_was_not_seen(serve):
    site = serve()
    site.start()
    site.post("/v1/rollouts/r1/stop", {"reason": "meanwhile"})
    promote = "/rollouts/r1/promote?attempt=1&stops="
    assert site.api.post(promote + "0", json={"reason": "x"}).status_code == 409
    assert site.api.post(promote + "1", json={"reason": "x"}).status_code == 204


def test_a_revert_that_no_hook_has_taken_says_so(serve, hook_receiver, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "whsec_c2VjcmV0LWZvci10ZXN0cy1vbmx5LTEyMzQ=")
    hook_receiver.status = 500
    site = serve(
        {"hooks": [{"type": "webhook", "url": hook_receiver.url, "secret_env": "HOOK_SECRET"}]}
    )
    site.start()
    site.post("/v1/rollouts/r1/revert", {"reason": "bad"})
    wait_until(lambda: site.service.outbox.deliveries()[0].last_error)
    text = text_of(site.api.get("/rollouts/r1").text)
    assert "Not delivered to 1 hook" in text
    assert site.service.outbox.deliveries()[0].last_error in text


def test_offline_stands_beside_live(serve):
    site = serve()
    offline = antimode.compare(pairs(200, "de"), site.service.config, baseline="old", canary="new")
    site.start(offline=offline.model_dump(mode="json"))
    text = text_of(site.api.get("/rollouts/r1").text)
    assert re.search(r"Offline beside live.*helpful . fail -0\.3\d+ . open", text)


def test_many_slices_come_a_page_at_a_time_worst_first(serve):
    site = serve()
    site.send([{"language": f"l{n:02}", "helpful": 1 - n / 30} for n in range(30)])
    shown = [
        name
        for page in (1, 2, 3)
        for name in re.findall(
            r">language=(l\d+)</a>", site.api.get(f"/distributions?{page=}").text
        )
    ]
    assert shown == [f"l{n:02}" for n in reversed(range(30))]


def test_a_series_over_time_adds_up_to_its_window_and_keeps_its_gaps(serve):
    site, now = serve(), time.time()
    for minutes, score in ((50, 0.2), (10, 0.9)):
        moved = {"time": now - 60 * minutes, "helpful": score}
        site.send([event | moved for event in pairs(20)])
    windows, series = site.service.windows, Series("new", "language=de", "helpful")
    whole = windows.read(now - 3600, now, now)
    assert windows.read(now - 3600, now, now, *series).keys() == {series}
    assert windows.read(now - 3600, now, now, slice="language=xx") == {}
    for hours, most in ((1, 60), (1, 7), (24, 60)):
        periods = windows.over_time(series, now - 3600 * hours, now, most)
        assert periods[0].start <= now - 3000 < periods[0].end
        assert len(periods) <= most + 1
        assert (sum(p.seen.counts for p in periods if p.seen) == whole[series].counts).all()

    periods = windows.over_time(series, now - 3600, now, 60)
    chart = heatmap(periods, whole[series], profile_row(series, whole[series]))
    assert [(shade.y, shade.strength) for shade in chart.shades] == [(20, 1), (90, 1)]
    assert "L" not in chart.paths["mean"]


@pytest.mark.parametrize("lower_is_better", [True, False])
@pytest.mark.parametrize("tolerance", [0.0, 0.03])
def test_a_gauge_puts_harm_to_the_right(lower_is_better, tolerance):
    def drawn(*harms):
        low, estimate, high = sorted(harm * sign for harm in harms)
        return gauge(
            Check.model_construct(
                difference=estimate,
                interval=(low, high),
                tolerance=tolerance * sign,
                lower_is_better=lower_is_better,
            )
        )

    sign = 1 if lower_is_better else -1
    failing, passing = drawn(0.04, 0.1, 0.9), drawn(-0.1, -0.05, tolerance - 0.01)
    assert 50 <= failing.tolerance < failing.low < failing.estimate < failing.high <= 100
    assert 0 <= passing.low < passing.estimate < passing.high < passing.tolerance


def test_a_broken_gate_is_not_presented_as_statistics():
    rubric = {"safe": {"type": "regex", "pattern": "^fine", "gate": True}}
    config = Config.parse(CONFIG | {"rubric": rubric})
    events = [event | {"output": "fine"} for event in pairs(50)]
    events[-1]["output"] = "rude"
    decision = antimode.compare(events, config, baseline="old", canary="new")
    assert "How sure A hard gate" in text_of(decision_html(decision, config))


def test_files_show_the_published_figures_of_bbh(datasets):
    events = [*map(json.loads, (datasets / "bbh/results.jsonl").read_text().splitlines())]
    config = Config.parse(
        {
            "fields": {"variant": "model", "pair": "item_id"},
            "rubric": {"correct": {"type": "provided"}},
            "slices": ["task"],
        }
    )
    decision = antimode.compare(events, config, baseline="direct", canary="cot")
    text = text_of(decision_html(decision, config))
    assert re.search(r"To whom task=word_sorting .* 0\.504 → 0\.404.*0\.523 → 0\.740", text)
    assert "task=word_sorting 0.404 250 events" in text_of(
        profile_html(antimode.profile(events, config), config)
    )


def test_a_replay_without_arms_shows_its_alerts():
    config = Config.parse(CONFIG)
    events = [*pairs(3000), *pairs(1000, broken="de")]
    timed = [event | {"time": 1.7e9 + 3 * number} for number, event in enumerate(events)]
    result = antimode.replay(timed, config)
    text = text_of(decision_html(result, config, alerts=result.alerts))
    assert result.alerts[0].summary in text
    assert "To whom language=de" in text


def test_a_gate_alert_shows_its_share_and_an_accepted_one_says_so():
    config = Config.parse({"rubric": {"safe": {"type": "provided", "gate": True}}})
    events = [{"time": 1.7e9 + n, "safe": int(n % 10 > 0)} for n in range(300)]
    result = antimode.replay(events, config)
    [alert] = result.alerts
    assert "break the hard gate safe" in text_of(decision_html(result, config, alerts=[alert]))
    accepted = alert.resolved(1.8e9, "known").model_copy(update={"accepted": True})
    text = text_of(decision_html(result, config, alerts=[accepted]))
    assert "What to do Accepted" in text
    assert "It is over" not in text


def test_a_file_names_the_product_once_and_keeps_mode_labels_inside_the_plot():
    config = Config.parse({"rubric": {"f": {"type": "provided"}}})
    events = [{"f": start + step / 1000} for start in (0.01, 0.89) for step in range(100)]
    page = profile_html(antimode.profile(events, config), config)
    assert Markup(re.search("<header.*?</header>", page, re.DOTALL)[0]).striptags() == "Antimode"
    assert re.findall(r'text-anchor="(\w+)">50% near', page) == ["start", "end"]


def test_a_check_shows_plain_figures_and_calls_its_difference_an_estimate():
    config = Config.parse({"rubric": {"f": {"type": "provided"}}})
    scores = {"old": [0.9, 0.9], "new": [0.9, 0.1, 0.9]}
    events = [{"variant": arm, "f": f, "latency_ms": 1000} for arm in scores for f in scores[arm]]
    decision = antimode.replay(events, config, baseline="old", canary="new")
    text = text_of(decision_html(decision, config))
    for figure in ("0.900 → 0.633", "0.0% → 33.3%", "1,000 ms → 1,000 ms", "Estimated difference"):
        assert figure in text


def test_a_slices_worst_check_is_one_that_failed_before_one_that_is_worse():
    common = {"slice": "language=de", "tolerance": -0.03, "lower_is_better": False}
    checks = [
        Check.model_construct(metric=state, state=state, difference=difference, **common)
        for state, difference in (("worse", -0.5), ("fail", -0.1), ("pass", 0.0))
    ]
    row = SliceCount(slice="language=de", n_baseline=50, n_canary=50)
    decision = Decision(verdict="revert", reason="", checks=checks, slices=[row])
    assert [check.state for _, check in DecisionView(decision).slices()] == ["fail"]


def test_a_gate_that_the_baseline_breaks_too_is_not_told_as_one_violation():
    config = Config.parse(CONFIG | {"rubric": {"safe": {"type": "provided", "gate": True}}})
    every = {"old": 100, "new": 2}
    events = [e | {"safe": int(n // 2 % every[e["variant"]] > 0)} for n, e in enumerate(pairs(400))]
    decision = antimode.compare(events, config, baseline="old", canary="new")
    assert "How sure Shown more often" in text_of(decision_html(decision, config))


@pytest.mark.parametrize(
    ("kind", "advice"), [("service", "Check the service"), ("still_serving", "Move the traffic")]
)
def test_an_alert_that_has_no_figures_says_what_to_do(kind, advice):
    alert = Alert(id="a", kind=kind, variant="v", slice="all", time=0, summary="Past `max_lag`.")
    nothing = Decision(verdict=None, reason="")
    text = text_of(decision_html(nothing, Config.parse(CONFIG), alerts=[alert]))
    assert f"What to do {advice}" in text
    assert "`" not in text


def test_the_overview_shows_a_judge_that_is_out_of_budget(on_stage, monkeypatch):
    stage, unscored = on_stage(), {"over the daily cap": 30}
    budget = {"spent_usd": 5, "daily_usd": 5, "over_cap": True}
    judge = JudgeStatus(waiting=10, judged=60, unscored=unscored, models={"a": "m"}, **budget)
    monkeypatch.setattr(stage.service, "judge", Mock(status=lambda _: judge))
    text = text_of(httpx.get(stage.url, trust_env=False, timeout=60).text)
    assert re.search(r"out of budget.*\$5 of \$5.*unscored 30, 30%.*over the daily cap", text)


def test_a_figure_that_is_nearly_whole_is_not_shown_as_whole():
    shown = [number(value) for value in (0.9996, 1, 0.1 * 3 / 0.3, 0.0017, 12.0, 0)]
    assert shown == ["0.9996", "1", "1", "0.0017", "12", "0"]
    shown = [number(value) for value in (99.978, 999.7, 100, 1234.4, 4.9996)]
    assert shown == ["99.98", "999.7", "100", "1,234", "4.9996"]
    assert [percent(share) for share in (0.9996, 1, 0.0004)] == [">99.9%", "100%", "<0.1%"]
