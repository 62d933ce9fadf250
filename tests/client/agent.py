"""A small agent on the mock provider, and what its events say."""

ASKED = [{"role": "user", "content": "Delete my account"}]


def event_of(service, answer):
    with service.client() as client:
        list(client.run("new", answer, default="v1").output or "")
    return service.events[-1]


def told(event):
    return [call["name"] for call in event["tool_calls"]], event.get("input_tokens")
