"""The page as a person uses it, in Chromium."""

import json
import time
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from tests.servers.antimode import run_cli
from tests.servers.server import wait_until
from tests.web.page.support import CONFIG, INGEST_TOKEN, MARKUP, TOKEN, confirm, expect_drawn, pairs

pytestmark = pytest.mark.slow


def test_a_rollout_is_followed_from_wait_to_revert(serve, page, hook_receiver, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", "whsec_c2VjcmV0LWZvci10ZXN0cy1vbmx5LTEyMzQ=")
    hook = {"type": "webhook", "url": hook_receiver.url, "secret_env": "HOOK_SECRET"}
    site = serve({"hooks": [hook | {"events": ["revert"]}]})
    page.goto(site.url)
    expect(page.locator("#first-event")).to_contain_text(f"curl {site.url}/v1/events")

    site.start()
    page.get_by_role("link", name="r1").click()
    expect(page.locator("h1")).to_contain_text("wait")
    page.evaluate("window.neverReloaded = true")
    site.send(pairs(16, broken="de"))
    wait_until(lambda: site.rollout().canary_units)
    site.send(pairs(200, broken="de"))

    expect(page.locator("h1")).to_contain_text("revert")
    expect(page).to_have_title("Revert: r1 · shop")
    expect(page.locator(".reason")).to_have_text(site.rollout().reason)
    expect(page.locator(".answers")).to_contain_text("language=de")
    expect(page.locator(".answers")).to_contain_text("Delivered to 1 hook")
    expect(page.locator("#checks tbody tr").first).to_contain_text("fail")
    expect(page.locator("#slices tbody tr").first).to_contain_text("language=de")
    expect(page.locator("#cases tbody tr").first).to_contain_text("language=de")
    expect(page.locator("#view button")).to_have_text(["Forget"])
    expect_drawn(page.locator("#histograms .chart"))
    expect_drawn(page.locator("#narrowing .chart"))
    assert page.evaluate("window.neverReloaded")


def test_overrides_work_by_keyboard_and_need_a_reason(serve, page):
    site = serve()
    site.start()
    page.goto(f"{site.url}/rollouts/r1")
    page.get_by_role("button", name="Stop").press("Enter")
    page.locator("#proceed").press("Enter")
    expect(page.get_by_label("Reason")).to_be_focused()
    assert site.rollout().verdict == "wait"

    page.keyboard.type("complaints")
    page.keyboard.press("Tab")
    page.keyboard.type("Ada")
    page.keyboard.press("Enter")
    expect(page.locator(".reason")).to_have_text("Stop by Ada: complaints")
    confirm(page, "Resume", "unrelated")
    expect(page.locator("h1")).to_contain_text("wait")
    confirm(page, "Promote", "deadline")
    expect(page.locator("#trail tbody tr").first).to_contain_text("Promote by Ada: deadline")
    assert [t.action for t in site.rollout().transitions] == ["start", "stop", "resume", "promote"]


def test_updates_keep_focus_scroll_and_a_half_typed_reason(serve, page):
    site = serve()
    site.start()
    languages = [f"l{number}" for number in range(30)]
    site.send(pairs(60, languages=languages))
    page.goto(f"{site.url}/rollouts/r1")
    page.locator("#more-checks summary").click()
    table = page.get_by_role("region", name="Slices")
    table.focus()
    table.evaluate("table => table.scrollTop = 200")
    top = "table => Math.round(table.getBoundingClientRect().top)"
    before = table.evaluate(top)

    site.send(pairs(90, languages=languages))
    expect(page.locator(".answers")).to_contain_text("150 units")
    expect(table).to_be_focused()
    expect(page.locator("#more-checks")).to_have_attribute("open", "")
    assert table.evaluate("table => table.scrollTop") == 200
    assert table.evaluate(top) == pytest.approx(before, abs=2)

    page.get_by_role("button", name="Revert").click()
    page.keyboard.type("half a")
    site.post("/v1/rollouts/r1/stop", {"reason": "meanwhile"})
    expect(page.locator("h1")).to_contain_text("stop")
    page.keyboard.type(" thought")
    page.locator("#proceed").click()
    expect(page.locator(".reason")).to_have_text("Revert by user: half a thought")


def test_an_override_never_reaches_a_later_attempt(serve, page):
    site = serve()
    site.start()
    page.goto(f"{site.url}/rollouts/r1")
    page.get_by_role("button", name="Promote").click()
    page.keyboard.type("looks fine")
    site.post("/v1/rollouts/r1/revert", {"reason": "elsewhere"})
    site.start(canary="newer")
    expect(page.locator("#superseded")).to_contain_text("Go to attempt 2")

    page.expected = ["409"]
    page.locator("#proceed").click()
    expect(page.locator("#refusal")).to_contain_text("attempt 1 has ended")
    expect(page.get_by_label("Reason")).to_have_value("looks fine")
    assert site.rollout(2).verdict == "wait"


def test_a_choice_of_distribution_is_in_the_address(serve, page):
    site = serve()
    site.send(pairs(400, broken="de"))
    page.goto(f"{site.url}/distributions")
    page.get_by_label("Variant").focus()
    page.get_by_label("Variant").select_option("new")
    expect(page.locator("#chosen figcaption").first).to_contain_text("bimodal")
    expect(page.get_by_label("Variant")).to_be_focused()
    expect(page.locator("#chosen .note", has_text="50% near")).to_have_count(2)
    expect(page.locator("#chosen .note", has_text="mean 0.4")).to_be_visible()
    expect(page.locator("#chosen .stretched rect").first).to_be_visible()
    expect(page.locator("#slices figure").first).to_contain_text("language=de")
    expect(page.locator("#slices figure").first).to_contain_text("p95 latency")

    page.get_by_label("Metric").select_option("latency_ms")
    page.get_by_label("Slice", exact=True).select_option("language=en")
    page.goto(page.url)
    expect(page.locator("#chosen figcaption").first).to_contain_text(
        "latency_ms for new in language=en 200 events"
    )


def test_an_alert_is_shown_and_accepted(serve, page):
    site = serve()
    earlier = [event | {"time": time.time() - 7200} for event in pairs(400)]
    recent = [event | {"time": time.time() - 1200} for event in pairs(400, broken="de")]
    site.send(earlier + recent)
    page.goto(site.url)
    expect(page.locator("h1")).to_contain_text("1 alert firing")
    page.get_by_role("link", name="helpful: new, language=de").click()
    expect(page.locator(".answers")).to_contain_text("language=de")
    expect(page.locator(".ids")).to_contain_text(site.service.alerts.all()[0].examples[0])
    expect_drawn(page.locator(".chart"))
    confirm(page, "Accept", "as planned")
    expect(page.locator("h1")).to_contain_text("accepted")
    page.get_by_role("link", name="over time").click()
    expect(page.get_by_label("Window")).to_contain_text("as linked")
    assert {"start", "end"} <= parse_qs(urlsplit(page.url).query).keys()
    page.go_back()
    expect(page.locator(".answers")).to_contain_text("as planned")


def test_users_text_stays_text_and_fits_a_dark_phone(serve, page):
    site = serve()
    site.start(canary=MARKUP, variants={MARKUP: {MARKUP: MARKUP}})
    site.send(pairs(200, broken=MARKUP, canary=MARKUP, languages=["en", MARKUP]))
    wait_until(lambda: site.rollout().verdict == "revert")
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    for view in ("", "rollouts/r1", f"distributions?{urlencode({'variant': MARKUP})}"):
        page.goto(f"{site.url}/{view}")
        expect(page.locator("#view")).to_contain_text(MARKUP)
        expect_drawn(page.locator(".chart").first)
        expect(page.locator("img, a[href^='//']")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
    expect(page.locator(".chart .bar").first).to_have_css("fill", "rgb(79, 124, 206)")


def test_signing_in_leads_back_to_the_view_and_a_lost_session_is_shown(serve, page):
    site = serve(token=TOKEN, ingest_token=INGEST_TOKEN)
    site.start()
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    page.goto(f"{site.url}/rollouts/r1?attempt=1")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{site.url}/rollouts/r1?attempt=1")
    confirm(page, "Stop", "signed in")
    expect(page.locator("h1")).to_contain_text("stop")
    (cookie,) = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    assert TOKEN not in " ".join([cookie["value"], *addresses, page.content()])

    page.expected = ["401"]
    page.context.clear_cookies()
    expect(page.locator("#signed-out")).to_be_visible()
    page.context.add_cookies([cookie])
    expect(page.locator("#signed-out")).to_be_hidden()
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")
    assert page.context.cookies() == []


def test_a_view_that_cannot_update_says_so(serve, page):
    page.goto(serve().url)
    page.expected = ["ERR_INTERNET_DISCONNECTED"]
    page.context.set_offline(True)
    expect(page.locator("#unreachable")).to_be_visible()
    page.context.set_offline(False)
    expect(page.locator("#unreachable")).to_be_hidden()


@pytest.mark.parametrize(
    ("command", "status", "heading"),
    [("profile", 0, "Profile"), ("compare", 1, "revert"), ("replay", 1, "revert")],
)
def test_an_html_file_needs_nothing_else(page, tmp_path, command, status, heading):
    (tmp_path / "antimode.yaml").write_text(json.dumps(CONFIG))
    events = pairs(200, broken=MARKUP, languages=["en", MARKUP])
    (tmp_path / "events.json").write_text(json.dumps(events))
    arms = [] if command == "profile" else ["--baseline", "old", "--canary", "new"]
    result = run_cli(command, "events.json", *arms, "--html", "out.html", cwd=tmp_path)
    assert result.returncode == status, result.stderr

    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto((tmp_path / "out.html").as_uri())
    expect(page.locator("h1")).to_contain_text(heading)
    expect(page.locator("#view")).to_contain_text(f"language={MARKUP}")
    expect_drawn(page.locator(".chart").first)
    expect(page.locator("script")).to_have_count(0)
    page.emulate_media(media="print")
    expect_drawn(page.locator(".chart"))
    assert [url for url in fetched if not url.startswith("data:")] == [page.url]


def test_a_bar_leads_to_its_examples_and_a_pair_stands_side_by_side(serve, page):
    site = serve({"examples": {}})
    both = [{"id": f"r{n}", "pair": f"r{n}", "input": MARKUP} for n in range(40)]
    old = [event | {"variant": "old", "helpful": 0.9, "output": "before"} for event in both]
    new = [event | {"variant": "new", "helpful": 0.12, "output": MARKUP} for event in both]
    site.send(old + new[:30] + [event | {"helpful": 0.52} for event in new[30:]])
    page.goto(f"{site.url}/distributions?variant=new")
    box = page.locator("#chosen .bar").nth(1)
    expect(box).to_be_visible()
    box.click()
    expect(page.locator("h1")).to_contain_text("from 0.5")
    expect(page.locator("article")).to_have_count(10)
    answers = page.locator("article").first.locator(".answer")
    expect(answers.last).to_contain_text(MARKUP)
    left, right = (answer.bounding_box() for answer in answers.all())
    assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
