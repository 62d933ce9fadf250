"""What the captures of all formats and the tests that open them must agree on."""

HOUR = 3600
CAPTURED = 1768478400.0  # 2026-01-15 12:00 UTC
PREFIX = "antimode:upgraded"
READS = [
    "/v1/status",
    "/v1/profile?window=8h",
    "/v1/rollouts",
    "/v1/rollouts/old?attempt=1",
    "/v1/rollouts/old?attempt=2",
    "/v1/rollouts/new",
    "/v1/alerts",
    "/v1/references",
    "/v1/deliveries",
]


def settings(hook_url, judge_url):
    judge = {"type": "judge", "url": judge_url, "model": "judge", "question": "Is it polite?"}
    unchecked = ["polite", "polite.missing", "polite.low", "errors", "escalation"]
    return {
        "name": "upgraded",
        "rubric": {
            "good": {"type": "provided"},
            "helpful": {"type": "provided", "range": [1, 5], "wait": "5m"},
            "polite": judge | {"evidence": ["output"]},
        },
        "slices": ["language"],
        "prices": {"judge": {"input": 0, "output": 1}},
        "guard": {
            "interval": "1ms",
            "slice_tolerance": 0.3,
            "tolerances": dict.fromkeys(unchecked)
            | dict.fromkeys(["good", "good.missing", "good.low"], 0.2)
            | dict.fromkeys(["helpful.missing", "helpful.low"], 0.2)
            | {"helpful": "20%"},
        },
        "hooks": [
            {"type": "webhook", "name": "ops", "url": hook_url}
            | {"events": ["stop", "revert", "promote", "alert", "resolved"]}
        ],
    }


def conversations(numbers, now, canary_good=1):
    """Two events for each number, which is a unit. Odd ones are the canary's."""
    return [
        {"id": f"c{n}-{turn}", "unit": f"c{n}", "time": now, "variant": ["v1", "v2"][n % 2]}
        | {"good": canary_good if n % 2 else 1, "language": ["en", "de"][n // 2 % 2]}
        for n in numbers
        for turn in range(2)
    ]
