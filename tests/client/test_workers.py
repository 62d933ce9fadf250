"""Model calls that a shared thread or task makes for an answer."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from queue import LifoQueue, Queue, SimpleQueue
from threading import Barrier, Event, Thread

import httpx
import pytest
from anyio import to_thread

from antimode_client import AsyncClient
from tests.client.agent import event_of, told
from tests.client.provider import TOOL
from tests.servers.server import wait_until

UNKNOWN = [""], None


@pytest.mark.parametrize(
    ("kind", "recorded", "seen"),
    [(Queue, True, ([TOOL], 230)), (Queue, False, ([""], None)), (LifoQueue, False, ([""], None))],
)
def test_a_call_by_a_queues_worker_must_be_recorded(service, create, kind, recorded, seen):
    jobs, replies = kind(), Queue()

    def answer(call):
        Thread(target=jobs.put, args=[0]).start()
        reply = replies.get()
        if recorded:
            call.record(reply)
        return create(1)

    with service.client():
        Thread(target=lambda: replies.put(create(jobs.get()))).start()
    assert told(event_of(service, answer)) == seen


def test_a_call_by_an_async_queues_worker_must_be_recorded(service, create):
    async def ask():
        async def work():
            await asyncio.to_thread(create, await asyncio.wait_for(jobs.get(), 60))
            jobs.task_done()

        async def answer(call):
            await jobs.put(0)
            await jobs.join()
            return create(1)

        jobs = asyncio.Queue()
        async with service.client(AsyncClient) as client:
            await asyncio.gather(work(), client.run("new", answer, default="v1"))

    asyncio.run(ask())
    assert told(service.events[0]) == ([""], None)


@pytest.mark.parametrize("thread_per_job", [False, True])
@pytest.mark.parametrize(
    ("recorded", "seen"), [(0, ([""], None)), (1, ([TOOL, ""], None)), (2, ([TOOL, TOOL], 330))]
)
def test_a_worker_is_known_by_the_future_that_it_fills(
    service, create, thread_per_job, recorded, seen
):
    def work():
        for future in iter(jobs.get, None):
            job = Thread(target=lambda future=future: future.set_result(create(0)))
            job.start() if thread_per_job else job.run()

    def answer(call):
        for turn in range(2):
            jobs.put(future := Future())
            (call.record if turn < recorded else id)(future.result())
        jobs.put(None)
        return create(1)

    jobs = SimpleQueue()
    Thread(target=work).start()
    assert told(event_of(service, answer)) == seen


@pytest.mark.parametrize("then", ["nothing", "a job without a model"])
def test_a_thread_that_calls_a_model_for_itself_costs_no_answer_its_score(service, create, then):
    def work():
        create(0)
        called.put(0)
        for future in iter(jobs.get, None):
            future.set_result(0) if future else called.put(create(0))

    def answer(call):
        if then == "nothing":
            jobs.put(0)
            called.get()
        else:
            jobs.put(future := Future())
            future.result()
        return create(1)

    jobs, called = SimpleQueue(), SimpleQueue()
    with service.client():
        Thread(target=work, daemon=True).start()
    called.get()
    assert [told(event_of(service, answer)) for _ in range(3)] == [([], 130)] * 3


@pytest.mark.parametrize("fans_out", [False, True])
@pytest.mark.parametrize(("recorded", "seen"), [(True, ([TOOL], 230)), (False, ([""], None))])
def test_each_job_in_a_workers_batch_owes_one_reply(service, create, fans_out, recorded, seen):
    def work():
        batch = [jobs.get() for _ in range(3)]
        replies = [*(pool.map if fans_out else map)(create, [0] * 3)]
        for future, reply in zip(batch, replies, strict=True):
            future.set_result(reply)

    def answer(call):
        jobs.put(future := Future())
        (call.record if recorded else id)(future.result())
        return create(1)

    jobs = Queue()
    with service.client() as client, ThreadPoolExecutor(6) as pool:
        Thread(target=work).start()
        list(pool.map(lambda _: client.run("new", answer, default="v1"), range(3)))
    assert [*map(told, service.events)] == [seen] * 3


def test_a_worker_that_starts_on_first_use_lends_its_answer_no_other_callers_call(service, create):
    def work():
        for turn, future in iter(jobs.get, None):
            future.set_result(create(turn))

    def ask(turn):
        jobs.put((turn, future := Future()))
        return future.result()

    def answer(call):
        Thread(target=work).start()
        asked.set()
        other.join()
        return call.record(ask(1))

    jobs, asked = Queue(), Event()
    (other := Thread(target=lambda: asked.wait() and ask(0))).start()
    with service.client() as client:
        client.run("new", answer, default="v1")
        wait_until(lambda: service.events)
    jobs.put(None)
    assert told(service.events[0]) == ([""], None)


def test_a_worker_that_calls_no_model_may_start_on_first_use(service, create):
    def answer(call):
        Thread(target=lambda: [done.set() for done in iter(jobs.get, None)]).start()
        taken.wait()
        return create(1)

    (jobs := Queue()).put(taken := Event())
    assert told(event_of(service, answer)) == ([], 130)
    jobs.put(None)


def test_a_client_that_goes_back_into_a_pool_is_no_job(service, create):
    (pool := Queue()).put(create)

    def answer(call):
        pool.put(pool.get())
        asked.set()
        done.wait()
        return create(1)

    asked, done = Event(), Event()
    Thread(target=lambda: asked.wait() and pool.get()(0) and done.set()).start()
    assert told(event_of(service, answer)) == ([], 130)


def at_once(service, answer, count=3, beside=None):
    """What the events of that many answers say, by their inputs. `beside` runs outside them all."""

    async def ask():
        async with service.client(AsyncClient) as client:
            runs = (client.run("new", answer, input=n, default="v1") for n in range(count))
            await asyncio.gather(*runs, *[beside()] if beside else [])

    asyncio.run(ask())
    return [told(event) for event in sorted(service.events, key=lambda event: int(event["input"]))]


@pytest.mark.parametrize("through", ["a list", "a queue"])
@pytest.mark.parametrize("starter", ["the first answer", "the application"])
@pytest.mark.parametrize("recorded", [False, True])
def test_a_batch_of_tasks_lends_no_answer_anothers_call(
    service, create, through, starter, recorded
):
    async def flush():
        await full.wait()
        batch = jobs if through == "a list" else [await queue.get() for _ in jobs]
        replies = await asyncio.gather(*(ask(turn) for turn, _ in batch))
        for (_, future), reply in zip(batch, replies, strict=True):
            future.set_result(reply)

    async def ask(turn):
        return create(turn)

    async def answer(call):
        jobs.append(job := (0 if call.input == 1 else 1, asyncio.Future()))
        if through == "a queue":
            queue.put_nowait(job)
        if call.input == 0 and starter == "the first answer":
            tasks.append(asyncio.create_task(flush()))
        if len(jobs) == 3:
            full.set()
        (call.record if recorded else id)(await job[1])
        return "Done"

    jobs, tasks, queue, full = [], [], asyncio.Queue(), asyncio.Event()
    expected = [([], 130), ([TOOL], 100), ([], 130)] if recorded else [UNKNOWN] * 3
    if starter == "the first answer":
        expected[0] = UNKNOWN
    assert at_once(service, answer, beside=starter == "the application" and flush) == expected


def test_the_first_of_a_batch_of_threads_is_lent_no_others_call(service, create):
    def answer(call):
        futures[call.input] = Future()
        full.wait()
        if call.input == 0:
            for number, future in futures.items():
                future.set_result(create(1 - number))
        return futures[call.input].result() and create(1)

    futures, full = {}, Barrier(2)
    with service.client() as client, ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda n: client.run("new", answer, input=n, default="v1"), range(2)))
    assert [*map(told, service.events)] == [UNKNOWN] * 2


def test_one_call_of_a_thread_is_owed_by_each_task_whose_future_it_fills(service, create):
    def work():
        batch, reply = [jobs.get() for _ in range(3)], create(0)
        for future in batch:
            future.set_result(reply)

    async def answer(call):
        filled = asyncio.wrap_future(future := Future())
        jobs.put(future)
        return await filled and "Done"

    jobs = SimpleQueue()
    Thread(target=work).start()
    assert at_once(service, answer) == [UNKNOWN] * 3


def test_a_pools_job_owes_nothing_to_the_one_before_it(service, create):
    def answer(call):
        job = pool.submit(int)
        queued.set()
        return job.result() or create(1)

    queued = Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: queued.wait() and create(0))
        assert told(event_of(service, answer)) == ([], 130)


@pytest.mark.parametrize("limit", ["a semaphore", "a queue of tokens", "a pool", "anyio's threads"])
def test_answers_that_only_take_turns_keep_their_scores(service, create, limit):
    async def ask(turn):
        if limit == "anyio's threads":
            return await to_thread.run_sync(create, turn)
        await take()
        await asyncio.sleep(0)
        try:
            return create(turn)
        finally:
            give_back()

    async def answer(call):
        await ask(0)
        return await ask(1)

    semaphore, tokens, pool = asyncio.Semaphore(), asyncio.Queue(2), asyncio.Queue()
    pool.put_nowait(create)
    take, give_back = {
        "a queue of tokens": (lambda: tokens.put(None), tokens.get_nowait),
        "a pool": (pool.get, lambda: pool.put_nowait(create)),
    }.get(limit, (semaphore.acquire, semaphore.release))
    assert at_once(service, answer, 6) == [([TOOL], 230)] * 6


def test_a_shared_lookup_costs_no_answer_the_calls_beside_it(service, create):
    async def look_up():
        await all_asked.wait()
        return "The tenant"

    async def ask():
        asked.append(create(0))
        if len(asked) == 3:
            all_asked.set()

    async def answer(call):
        shared[:] = shared or [asyncio.create_task(look_up())]
        await asyncio.gather(asyncio.shield(shared[0]), ask())
        return create(1)

    shared, asked, all_asked = [], [], asyncio.Event()
    assert at_once(service, answer) == [([TOOL], 230)] * 3


def test_an_event_waits_for_an_embedding_that_outlasts_its_function(service, create):
    def reply(request):
        sent.set()
        service.wait_for(1)
        return httpx.Response(200, json={"model": "e", "usage": {"prompt_tokens": 7}})

    def answer(call):
        http = httpx.Client(transport=httpx.MockTransport(reply))
        Thread(target=http.post, args=["http://m/embeddings"]).start()
        return sent.wait() and create(1)

    sent = Event()
    with service.client() as client:
        client.run("new", answer, default="v1")
        client.run("new", lambda call: "The next is not held up", default="v1")
        service.wait_for(2)
    assert told(service.events[1]) == ([], 137)


def test_a_job_that_begins_after_the_return_is_no_part_of_the_answer(service, create):
    async def work():
        create(await jobs.get())

    async def answer(call):
        jobs.put_nowait(0)
        return create(1)

    jobs = asyncio.Queue()
    assert at_once(service, answer, 1, beside=work) == [([], 130)]


@pytest.mark.parametrize(("recorded", "tokens"), [(False, None), (True, 137)])
def test_a_workers_embedding_is_in_the_cost_once_it_is_recorded(service, create, recorded, tokens):
    def work():
        future = jobs.get()
        reply = httpx.Response(200, json={"model": "e", "usage": {"prompt_tokens": 7}})
        http = httpx.Client(transport=httpx.MockTransport(lambda _: reply))
        future.set_result(http.post("http://m/embeddings").json())

    def answer(call):
        jobs.put(future := Future())
        (call.record if recorded else id)(future.result())
        return create(1)

    jobs = Queue()
    with service.client():
        Thread(target=work).start()
    assert told(event_of(service, answer)) == ([], tokens)


@pytest.mark.parametrize("given", ["by an answer", "after the shadow call"])
def test_a_worker_that_a_shadow_call_starts_serves_users_live(service, given):
    async def ask():
        async def work():
            await client.run("mail", shadows.append, input=await jobs.get(), default="v1")

        async def answer(call):
            if call.shadow:
                tasks.append(asyncio.create_task(work()))
                started.set()
            await started.wait()
            if given == "by an answer":
                await tasks[0] if call.shadow else jobs.put_nowait("Hi")
            return "Done"

        jobs, started, tasks = asyncio.Queue(), asyncio.Event(), []
        async with service.client(AsyncClient) as client:
            await client.run("new", answer, default="v1", mirror=True)
            await client.flush()
            jobs.put_nowait("Hi")
            await tasks[0]

    service.flag["mirror"], shadows = 1.0, []
    asyncio.run(ask())
    assert [call.shadow for call in shadows] == [False]
