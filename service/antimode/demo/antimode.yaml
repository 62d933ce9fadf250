name: docs-assistant
rubric:
  faithful: {type: provided}
  cites_source: {type: regex, pattern: '\[docs/[a-z]+\]'}
  no_write: {type: tools, forbid: ['delete_*', 'update_*'], gate: true}
slices: [language, channel]
examples: {keep: 1h, redact: 'antimode.demo.privacy:redact'}
# Hours are played in seconds here, so everything looks more often and waits less than by default.
guard: {interval: 500ms, lateness: 1s, min_duration: 2s, warmup: 500ms}
drift: {window: 6s, reference: 1m}
