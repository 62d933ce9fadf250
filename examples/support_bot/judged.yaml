name: support-bot
rubric:
  faithful:
    type: judge
    preset: faithfulness
    url: http://127.0.0.1:8001 # The tour puts its stand-in model's address here.
    model: gpt-4o-mini
    wait: 5s
examples: {keep: 1h}
review: {per_day: 150}
guard:
  tolerances:
    # Written down, so that no promotion comes before people have had their say.
    faithful.labels: 10%
    # The rest suits only a tour.
    latency_p95: null
    cost: null
  interval: 250ms
  lateness: 2s
  unit_window: 500ms
  silence: 1m
