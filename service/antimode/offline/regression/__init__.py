"""The regression check: asking a variant a set of cases, its gate, and its ledger."""
