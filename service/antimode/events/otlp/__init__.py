"""OpenTelemetry exports as events, by the GenAI and OpenInference conventions."""
