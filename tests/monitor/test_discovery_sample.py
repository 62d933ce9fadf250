import pytest

from antimode.monitor.discovery.sample import Categories


def kept(name, value, units=20, declared=()):
    categories = Categories(declared)
    return [categories.screen({name: value}, str(n % units)) for n in range(20)][-1].get(name)


@pytest.mark.parametrize(
    ("name", "value"),
    [("tenant", "Acme Corp"), ("prompt_version", "v7"), ("city", "東京"), ("input_chars", 812)],
)
def test_a_recurring_label_or_a_number_is_kept(name, value):
    assert kept(name, value) == value


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("prompt", "hello"),
        ("final_answer", 42),
        ("api_key", "sk-123"),
        ("q", "how do I reset my password"),
        ("q", "Why?"),
        ("q", "请问我的订单什么时候可以发货"),
        ("who", "ann@example.com"),
    ],
)
def test_what_may_be_content_is_withheld_even_if_it_recurs(name, value):
    assert not kept(name, value)


def test_a_value_of_few_units_is_withheld():
    assert not kept("tenant", "acme", units=4)


def test_a_short_value_among_prose_is_withheld():
    categories = Categories(())
    for unit in range(200):
        seen = categories.screen({"q": "hello" if unit % 2 else f"what is {unit} for?"}, str(unit))
        assert not seen["q"]


def test_a_declared_attribute_is_always_kept():
    assert kept("question", "Billing and plans", 1, {"question"}) == "Billing and plans"


@pytest.mark.parametrize("name", ["card_number", "date_of_birth", "ref", "geburtsdatum"])
@pytest.mark.parametrize(
    "value", [4111111111111111, "4111111111111111", "4111-1111-1111-1111", 19850412, "1985-04-12"]
)
def test_a_number_that_could_name_a_person_is_not_kept_even_if_it_recurs(name, value):
    assert kept(name, value) in (None, "", 4.1e15, 2e7)


def test_other_numbers_still_serve_as_thresholds_and_codes():
    assert (kept("similarity", 0.34712), kept("shard", 4821)) == (0.35, 4821)
    assert (kept("ref", 4821, units=1), kept("release", "2026-01-15")) == (4800, "2026-01-15")
    assert kept("account", 19850412, declared={"account"}) == 19850412
