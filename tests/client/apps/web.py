"""A Flask application that makes its client on import, before its server forks."""

import time

from flask import Flask, has_request_context, request

from antimode_client import Client

app, client = Flask(__name__), Client(stale_after=1)


def answer(call):
    time.sleep(0.01)
    return "good" if has_request_context() != call.shadow else "the wrong context"


@app.get("/<rollout>")
def ask(rollout):
    return client.run(rollout, answer, unit=request.args["unit"], default="v0", mirror=True).variant
