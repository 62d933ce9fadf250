"""From a rollout's events to settled units, in pairs or matched sets."""
