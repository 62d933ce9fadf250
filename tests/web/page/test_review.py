from playwright.sync_api import expect

from tests.servers.server import wait_until
from tests.web.page.support import MARKUP

REVIEW = {"examples": {}, "review": {"questions": {"helpful": "Does it help?"}}}


def labels(site):
    found = site.api.get("/v1/labels").json()["answers"]
    return {each["example"]["output"]: (each["label"], each["comment"]) for each in found}


def test_one_key_labels_skips_and_undoes(serve, page):
    site = serve(REVIEW)
    text = {"input": MARKUP, "context": [MARKUP], "variant": "the-variant", "helpful": 0.123}
    site.send([text | {"id": f"the-id-{n}", "output": f"Answer {n}"} for n in range(3)])
    page.goto(site.url)
    page.get_by_role("link", name="Review").click()
    shown = page.locator("#answers [data-field=output]")
    expect(page.locator("#input")).to_have_text(MARKUP)
    expect(page.get_by_role("heading", name="Does it help?")).to_be_visible()
    assert not any(secret in page.content() for secret in ("the-variant", "the-id", "0.123"))

    first = shown.inner_text()
    page.reload()
    expect(shown).to_have_text(first)
    page.keyboard.press("1")
    expect(page.locator("#count")).to_have_text("1 done")
    page.keyboard.press("u")
    expect(page.locator("#count")).to_be_empty()
    assert (shown.inner_text(), labels(site)) == (first, {})
    page.keyboard.type("csu 1\n")
    for done, key in enumerate("2s1", 1):
        last = shown.inner_text()
        page.keyboard.press(key)
        expect(page.locator("#count")).to_have_text(f"{done} done")
    assert labels(site) == {first: (0, "su 1"), last: (1, None)}

    page.locator("#nothing").get_by_role("link").click()
    expect(page.locator("#figures tbody tr").last).to_contain_text("the-variant")
    page.locator("#disagreements").get_by_role("link").click()
    expect(page.get_by_text(last)).to_be_visible()


def test_a_shadow_pair_on_a_phone(serve, page):
    site = serve(REVIEW)
    site.start(steps=["shadow", 1])
    shared = {"id": "1", "pair": "p1", "input": "Why? " * 40, "context": ["x" * 300], "helpful": 1}
    site.send([shared | {"variant": name, "output": f"{name} " * 200} for name in ("old", "new")])
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(f"{site.url}/review")
    expect(page.locator("#answers article")).to_have_count(2)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.get_by_role("link", name="Review", exact=True)).to_be_in_viewport(ratio=0.9)
    said = []
    for turn, button in (("A", "yes"), ("B", "no")):
        current = page.locator("#answers [aria-current=true]")
        expect(current).to_contain_text(f"Answer {turn}")
        expect(current).to_be_in_viewport()
        said.append(current.locator("[data-field=output]").text_content())
        expect(page.get_by_role("button", name=button)).to_be_in_viewport()
        page.get_by_role("button", name=button).click()
    wait_until(lambda: labels(site) == {said[0]: (1, None), said[1]: (0, None)})
