"""Records what real frameworks export, against a stand-in model on loopback. Needs uv and npm.

    python -m tests.events.otlp.frameworks.record FOLDER [NAME ...]

The frameworks are installed into FOLDER, each in an environment of its own.
"""

import base64
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple

from google.protobuf import json_format

from antimode.events.otlp import wire
from tests.events.otlp.frameworks.model import Model

HERE = Path(__file__).parent


class Setup(NamedTuple):
    app: str
    packages: str
    instrumentors: str = ""
    env: dict = {}


_PYDANTIC = "pydantic-ai-slim[openai]==2.85.0"
_LANGCHAIN = "langchain==1.7.1 langgraph==1.3.6 langchain-openai==1.8.11"
_ADK = "google-adk==2.17.1 litellm==1.115.1"
_STRANDS = "strands-agents[openai]==1.70.0"
_OPENLLMETRY = "opentelemetry-instrumentation-openai==0.62.4"
_OPENINFERENCE = "openinference-instrumentation-openai==0.1.81"
_LATEST = {
    "OTEL_SEMCONV_STABILITY_OPT_IN": "gen_ai_latest_experimental",
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
}
_NODE = (
    "zod@4 @opentelemetry/api@1 @opentelemetry/sdk-trace-node@2 @opentelemetry/resources@2 "
    "@opentelemetry/exporter-trace-otlp-http"
)
SETUPS = {
    "pydantic-ai": Setup("with_pydantic_ai.py", _PYDANTIC),
    "pydantic-ai-and-openinference": Setup(
        "with_pydantic_ai.py",
        f"{_PYDANTIC} {_OPENINFERENCE}",
        "openinference.instrumentation.openai:OpenAIInstrumentor",
    ),
    "langgraph-openinference": Setup(
        "with_langgraph.py",
        f"{_LANGCHAIN} openinference-instrumentation-langchain==0.1.90",
        "openinference.instrumentation.langchain:LangChainInstrumentor",
    ),
    "langgraph-openinference-twice": Setup(
        "with_langgraph.py",
        f"{_LANGCHAIN} openinference-instrumentation-langchain==0.1.90 {_OPENINFERENCE}",
        "openinference.instrumentation.langchain:LangChainInstrumentor "
        "openinference.instrumentation.openai:OpenAIInstrumentor",
    ),
    "langgraph-openllmetry": Setup(
        "with_langgraph.py",
        f"{_LANGCHAIN} {_OPENLLMETRY} opentelemetry-instrumentation-langchain==0.62.4",
        "opentelemetry.instrumentation.langchain:LangchainInstrumentor "
        "opentelemetry.instrumentation.openai:OpenAIInstrumentor",
    ),
    "llamaindex": Setup(
        "with_llamaindex.py",
        "llama-index-core==0.14.26 llama-index-llms-openai==0.9.1 "
        "openinference-instrumentation-llama-index==4.6.1",
        "openinference.instrumentation.llama_index:LlamaIndexInstrumentor",
    ),
    "openai-agents": Setup(
        "with_openai_agents.py",
        "openai-agents==0.30.0 openinference-instrumentation-openai-agents==2.6.0",
        "openinference.instrumentation.openai_agents:OpenAIAgentsInstrumentor",
    ),
    "google-adk": Setup("with_adk.py", _ADK, env=_LATEST),
    "google-adk-1": Setup("with_adk.py", "google-adk==1.20.0 litellm==1.115.1"),
    "google-adk-and-openinference": Setup(
        "with_adk.py",
        f"{_ADK} {_OPENINFERENCE}",
        "openinference.instrumentation.openai:OpenAIInstrumentor",
    ),
    "strands": Setup("with_strands.py", _STRANDS),
    "strands-latest-conventions": Setup("with_strands.py", _STRANDS, env=_LATEST),
    "litellm": Setup("with_a_client.py", "litellm==1.115.1", env={"CLIENT": "litellm"}),
    "openllmetry": Setup(
        "with_a_client.py",
        f"openai==3.77.0 {_OPENLLMETRY}",
        "opentelemetry.instrumentation.openai:OpenAIInstrumentor",
    ),
    "openinference": Setup(
        "with_a_client.py",
        f"openai==3.77.0 {_OPENINFERENCE}",
        "openinference.instrumentation.openai:OpenAIInstrumentor",
    ),
    "vercel-ai-sdk": Setup("with_vercel.mjs", f"ai@6.0.347 @ai-sdk/openai@3.0.141 {_NODE}"),
}
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_TELEMETRY": "False",
    "TRACELOOP_TELEMETRY": "false",
}


def install(setup, folder):
    """The command that runs the application."""
    fresh = not folder.exists()
    if setup.app.endswith(".mjs"):
        if fresh:
            npm = ["npm", "install", "--silent", "--no-audit", "--ignore-scripts", "--prefix"]
            subprocess.run([*npm, folder, *setup.packages.split()], check=True)
        return ["node", shutil.copy(HERE / "apps" / setup.app, folder)]
    if fresh:
        sdk = ["opentelemetry-sdk", "opentelemetry-exporter-otlp-proto-http"]
        subprocess.run(["uv", "venv", "-q", "--python", sys.executable, folder], check=True)
        uv = ["uv", "pip", "install", "-q", "--python", folder]
        subprocess.run([*uv, *setup.packages.split(), *sdk], check=True)
    return [folder / "bin/python", HERE / "apps" / setup.app]


def as_json(body, content_type, signal):
    """OTLP's JSON, without the stack traces and paths of the machine that made it."""

    def respelled(item):
        if item.get("key") == "exception.stacktrace":
            return {"key": item["key"], "value": {"stringValue": ""}}
        for key in item.keys() & {"traceId", "spanId", "parentSpanId"} if binary else ():
            item[key] = base64.b64decode(item[key]).hex()
        return item

    if binary := "json" not in content_type:
        export = wire.from_protobuf(body, signal)
        body = json_format.MessageToJson(export, use_integers_for_enums=True).encode()
    text = re.sub(r"(?<![\w:/])/[\w./-]+/(site-packages|apps|node_modules)/", r"\1/", body.decode())
    return json.loads(text, object_hook=respelled)


def record(setup, command):
    model, runs = Model(), {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body, kind = self._body(), self.headers["content-type"]
            if self.path.endswith("/chat/completions"):
                status, kind, reply = model.reply(json.loads(body))
            else:
                run = runs.setdefault(model.scenario, {"scenario": model.scenario, "exports": []})
                run["exports"].append(as_json(body, kind, self.path.rpartition("/")[2]))
                run["calls"], status, reply = model.answered, 200, ""
            self.send_response(status)
            self.send_header("content-type", kind)
            self.send_header("retry-after-ms", "10")
            self.end_headers()
            self.wfile.write(reply.encode())

        def _body(self):
            if length := self.headers["content-length"]:
                return self.rfile.read(int(length))
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            return body

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        env = _NO_TELEMETRY | setup.env | {"PATH": os.environ["PATH"], "OPENAI_API_KEY": "unused"}
        env |= {"OPENAI_BASE_URL": f"{url}/v1", "OTEL_EXPORTER_OTLP_ENDPOINT": url}
        subprocess.run([*command, *setup.instrumentors.split()], env=env, check=True, timeout=600)
        server.shutdown()
    return runs.values()


if __name__ == "__main__":
    for name in sys.argv[2:] or SETUPS:
        runs = record(SETUPS[name], install(SETUPS[name], Path(sys.argv[1], name).resolve()))
        lines = (json.dumps(run, separators=(",", ":")) + "\n" for run in runs)
        (HERE / "recordings" / f"{name}.jsonl").write_text("".join(lines))
