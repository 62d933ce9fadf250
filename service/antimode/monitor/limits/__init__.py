"""Fixed limits: what was promised, whatever the past was like."""
