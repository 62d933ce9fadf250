"""Takes the bot from an alert to a promoted fix. Give a folder to keep the files that it writes."""

import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import httpx

HERE = Path(__file__).resolve().parent
QUESTIONS = [
    "When do I get the refund for order {}?",
    "Where is the delivery of order {}?",
    "Can you repair the bicycle from order {}?",
]
PATIENCE = 300
ORDERS = count(1000)
UVICORN = f"uvicorn --log-level warning --app-dir {shlex.quote(str(HERE))}"
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@contextmanager
def serving(command: str, folder: Path) -> Iterator[httpx.Client]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with (
        subprocess.Popen([*shlex.split(command), "--port", str(port)], cwd=folder) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as server,
    ):
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    server.get("/readyz")
                    break
                time.sleep(0.1)
            yield server
        finally:
            process.terminate()


def serving_bot(
    folder: Path, antimode: httpx.Client, model: httpx.Client
) -> AbstractContextManager[httpx.Client]:
    os.environ["ANTIMODE_URL"] = str(antimode.base_url)
    os.environ |= {"OPENAI_BASE_URL": str(model.base_url), "OPENAI_API_KEY": "none"}
    return serving(f"{UVICORN} bot:app", folder)


def run(command: str, folder: Path, into: str | None = None) -> None:
    print(f"\n$ {command}" + f" > {into}" * bool(into), flush=True)
    with ExitStack() as stack:
        output = stack.enter_context((folder / into).open("w")) if into else None
        subprocess.run(shlex.split(command), cwd=folder, stdout=output, check=True)


def visit(bot: httpx.Client, until: Callable[[], object], votes: bool = True) -> Counter[str]:
    """Customers ask, and one in ten votes. Returns how many answers each variant gave them."""
    seen, end = Counter[str](), time.monotonic() + PATIENCE
    while time.monotonic() < end:
        batch = Counter[str]()
        for _ in range(10):
            order = next(ORDERS)
            question = {"conversation": f"c{order}", "text": QUESTIONS[order % 3].format(order)}
            reply = bot.post("/ask", json=question).raise_for_status()
            batch[reply.headers["Variant"]] += 1
        if votes:
            vote = {"id": reply.headers["Answer-Id"], "helpful": "[help/" in reply.text}
            bot.post("/vote", json=vote)
        if until():
            return seen
        seen += batch
        time.sleep(0.1)
    sys.exit("The tour waited in vain.")


def tour(folder: Path, antimode: httpx.Client, model: httpx.Client, bot: httpx.Client) -> None:
    def alert() -> Any:
        alerts = antimode.get("/v1/alerts").json()["alerts"]
        return next((alert for alert in alerts if alert["metric"] == "cites_page"), None)

    def has_cases() -> bool:
        kept = alert() and antimode.get("/v1/examples", params={"alert": alert()["id"]}).json()
        return bool(kept) and len(kept["examples"]) >= 10

    def rollout() -> Any:
        return antimode.get("/v1/rollouts/cite-always").json()

    def has_left(step: int) -> bool:
        return bool((now := rollout())["step"] > step or now["verdict"] != "wait")

    print(f"\nv1 is in production. The page: {antimode.base_url}", flush=True)
    settled, batches = time.monotonic() + 5, count()
    visit(bot, lambda: next(batches) >= 20 and time.monotonic() > settled)
    print("The provider upgrades its model.", flush=True)
    model.post("/upgrade")
    visit(bot, has_cases)
    print(f"ALERT  {alert()['summary']}")

    run(f"antimode cases export --alert {alert()['id']}", folder, "cases.jsonl")
    run("antimode run cases.jsonl --function bot:answer --variant v2", folder, "v2.jsonl")
    run("antimode compare cases.jsonl v2.jsonl --baseline v1 --canary v2 --min-pass 95%", folder)

    steps = ["shadow", "25%", "50%"]
    arms = "--baseline v1 --canary v2"
    run(f"antimode rollout start cite-always {arms} --steps {','.join(steps)},100%", folder)
    for number, step in enumerate(steps):
        seen = visit(bot, lambda number=number: has_left(number))
        print(f"Step {step}: users saw v1 {seen['v1']} times, and v2 {seen['v2']} times.")
    print(f"{rollout()['verdict'].upper()}  {rollout()['reason']}")
    time.sleep(2)
    last = {"conversation": "last", "text": QUESTIONS[0].format(1)}
    print("The bot now says:", bot.post("/ask", json=last).text)


def main(folder: Path) -> None:
    os.environ["ANTIMODE_CONFIG"] = str(HERE / "antimode.yaml")
    with (
        serving("antimode serve --data-dir data", folder) as antimode,
        serving(f"{UVICORN} model:app", folder) as model,
        serving_bot(folder, antimode, model) as bot,
    ):
        tour(folder, antimode, model, bot)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
