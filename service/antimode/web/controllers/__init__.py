"""Routes for what moves traffic: Argo Rollouts, Flagger and feature flags."""
