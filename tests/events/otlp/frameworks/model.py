"""A stand-in for OpenAI's chat completions. The question's last word names the scenario."""

import json
import re

ANSWER = "It arrives on Friday, or you get a guaranteed refund."
TOOL = "find_parcel"
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
SCENARIOS = ("plain", "structured", "stream", "tools", "retry", "failure", "long")


class Model:
    def __init__(self):
        self.scenario, self.asked, self.answered = None, 0, 0

    def reply(self, request):
        """A status, a content type and a body."""
        scenario = re.search(r"Where is my parcel\? (\w+)", json.dumps(request["messages"]))[1]
        if scenario != self.scenario:
            self.scenario, self.asked, self.answered = scenario, 0, 0
        self.asked += 1
        if scenario == "failure" or (scenario == "retry" and self.asked == 1):
            error = json.dumps({"error": {"message": "It went wrong.", "type": "stand_in"}})
            return 400 if scenario == "failure" else 500, "application/json", error
        self.answered += 1
        message = {"role": "assistant", **self._message(request)}
        finish = "tool_calls" if "tool_calls" in message else "stop"
        head = {"id": f"chatcmpl-{scenario}-{self.asked}", "created": 1, "model": "gpt-4o-mini"}
        if not request.get("stream"):
            choices = [{"index": 0, "message": message, "finish_reason": finish}]
            whole = head | {"object": "chat.completion", "choices": choices, "usage": USAGE}
            return 200, "application/json", json.dumps(whole)
        said = message["content"] or ""
        deltas = [{"role": "assistant", "content": said[:9]}, message | {"content": said[9:]}]
        chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        chunks.append({"choices": [], "usage": USAGE})
        lines = [json.dumps(head | {"object": "chat.completion.chunk"} | c) for c in chunks]
        return 200, "text/event-stream", "".join(f"data: {x}\n\n" for x in [*lines, "[DONE]"])

    def _message(self, request):
        if self.scenario == "tools" and self.answered == 1:
            return _calling(TOOL, {"number": "7"}, "Let me look.")
        if self.scenario != "structured":
            return {"content": ANSWER}
        offered = [tool["function"]["name"] for tool in request.get("tools") or ()]
        if for_output := [name for name in offered if name != TOOL]:
            return _calling(for_output[0], {"reply": ANSWER}, None)
        return {"content": json.dumps({"reply": ANSWER})}


def _calling(name, arguments, said):
    function = {"name": name, "arguments": json.dumps(arguments)}
    call = {"index": 0, "id": "call_1", "type": "function", "function": function}
    return {"content": said, "tool_calls": [call]}
