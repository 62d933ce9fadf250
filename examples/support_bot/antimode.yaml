name: support-bot
rubric:
  cites_page: {type: regex, pattern: '\[help/[a-z]+\]'}
  never_cancels: {type: tools, forbid: cancel_order, gate: true}
  thumbs: {type: feedback, range: [0, 1], wait: 2s}
examples: {keep: 1h}

# The rest squeezes a day into half a minute and a few hundred requests. Leave it out in production.
drift: {window: 3s, reference: 2m}
guard:
  interval: 250ms
  lateness: 2s
  unit_window: 500ms
  silence: 1m
  min_duration: 1s
  warmup: 0
  min_units: 50
  tolerances:
    cites_page: 0.15
    cites_page.low: 0.15
    cites_page.missing: 0.15
    never_cancels: null
    errors: 0.15
    escalation: 0.15
    # The stand-in's speed and price mean nothing.
    latency_p95: null
    cost: null
