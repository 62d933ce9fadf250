# One file serves offline and live work. Only `rubric` is required.
name: my-assistant

# Where an event's fields are in your own records, as dotted paths. Not needed where they already
# have these names: id, time, variant, pair, unit, input, output, reference, latency_ms, cost_usd.
# fields:
#   variant: deployment.version
#   unit: conversation_id      # what is independent; its events count as one observation
#   pair: request_id           # only where both variants answer the same request

rubric:
  answered: {type: regex, pattern: '\S'}
  # correct: {type: match, extract: '\b(yes|no)\b', ignore_case: true}   # against `reference`
  # helpful: {type: provided, range: [1, 10]}         # a score that your events already carry
  # valid: {type: json}
  # grounded: {type: python, function: 'scorers:grounded'}   # the scorer that you use offline
  # no_write: {type: tools, forbid: ['delete_*'], gate: true}   # one canary violation reverts

# Each value of each of these attributes is watched by itself.
# slices: [language, topic]

guard:
  alpha: 0.05        # the chance that an identical canary is stopped or reverted
  min_units: 200     # canary units before a promotion
  min_duration: 30m  # the least time that a step's evidence must span
  lateness: 60s      # how long after a request ends its event may take to arrive
  # The harm that is acceptable. null switches a check off. One that you write down blocks
  # promotion until it has data.
  # tolerances:
  #   answered: 0.03           # a criterion's mean, in its own units
  #   answered.low: 0.03       # the share in the worst third of its range
  #   answered.missing: 0.02   # the share that could not be scored
  #   latency_p95: 20%
  #   cost: 20%
  #   escalation: 0.02
  #   errors: 0.01

# Keep a sample of requests with their text, so that an alert names its topic and shows what
# failed. Without this, no text is kept. `redact` maps text to text before anything is kept.
# examples: {keep: 7d, redact: 'privacy:redact'}
# links: {trace: 'https://traces.example.com/{id}'}   # every id then links to your tracing tool

# hooks:
#   - {type: webhook, url: 'http://127.0.0.1:9000/rollback', secret_env: HOOK_SECRET, events: [revert]}
