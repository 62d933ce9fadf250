"""A Flask application that makes its client on import, before its server forks."""

import os
import threading
import time

from flask import Flask, has_request_context, request

from antimode_client import Client

app, client = Flask(__name__), Client(stale_after=1)


def answer(call):
    time.sleep(0.01)
    return "good" if has_request_context() != call.shadow else "the wrong context"


if os.environ.get("WARM_UP"):
    warm_up = client.run("warm-up", lambda call: iter(["good"]), default="warm")
    client.feedback(warm_up.id, escalated=list(warm_up.output) != ["good"])
    client.report(variant="warm", output="good")
threads_on_import = threading.active_count()


@app.get("/threads/on-import")
def threads():
    return str(threads_on_import)


@app.get("/<rollout>")
def ask(rollout):
    return client.run(rollout, answer, unit=request.args["unit"], default="v0", mirror=True).variant
