"""Where members run. Both ways yield each member's key and outcome exactly once, as they finish."""

import os
import threading
import time
from collections.abc import Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import ExitStack
from typing import Any

from permea.api.sweep.members import Member
from permea.api.sweep.task import FAILED, Job, Outcome, run_member
from permea.errors import InputError

Outcomes = Generator[tuple[str, Outcome], None, None]

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_DIED = "the process that ran it died each time; it may need more memory"


def on_processes(job: Job, members: Mapping[str, Member], workers: int | None) -> Outcomes:
    """Each process has a pool of its own, so that its death is laid to the one member it was running."""
    import loky

    waiting, retried = list(members)[::-1], set()
    running: dict[Future[Outcome], tuple[str, Any]] = {}

    def start(pool: Any = None) -> None:
        pool = pool or loky.ProcessPoolExecutor(
            1, initializer=_end_with, initargs=(os.getpid(),), env=_ONE_THREAD
        )
        key = waiting.pop()
        running[pool.submit(run_member, job, members[key])] = key, pool

    try:
        for _ in range(min(workers or loky.cpu_count(), len(waiting))):
            start()
        while running:
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            key, pool = running[future]
            died = isinstance(future.exception(), BrokenExecutor)
            if died and key not in retried:
                retried.add(key)
                waiting.append(key)
            else:
                yield key, Outcome(FAILED, _DIED) if died else future.result()
            del running[future]
            if died or not waiting:
                pool.shutdown()
            if waiting:
                start(None if died else pool)
    finally:
        for _, pool in running.values():
            pool.shutdown(kill_workers=True)


def _end_with(parent: int) -> None:
    """A worker must not outlive a sweep that was killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def on_cluster(job: Job, members: Mapping[str, Member], scheduler: Any) -> Outcomes:
    """The scheduler gives the members of a lost worker to another. `scheduler` may be a cluster or client."""
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install 'permea[cluster]'") from None

    with ExitStack() as stack:
        client = scheduler
        if not isinstance(client, distributed.Client):
            try:
                client = stack.enter_context(distributed.Client(scheduler, set_as_default=False))
            except (OSError, ValueError) as error:
                raise InputError(f"--scheduler {scheduler}: no Dask scheduler answers: {error}") from None
        # A task, and not scattered data, so that the scheduler can make it again if its holder is lost.
        shared = client.submit(lambda: job, pure=False)
        futures = client.map(
            lambda member, job: run_member(job, member), list(members.values()), job=shared, pure=False
        )
        keys = dict(zip(futures, members, strict=True))
        finished = distributed.as_completed(futures, loop=client.loop)
        del futures
        for future in finished:
            key = keys.pop(future)
            try:
                outcome = future.result()
            except distributed.KilledWorker:
                outcome = Outcome(FAILED, _DIED)
            except Exception as error:
                if future.cancelled():
                    return  # the scheduler is gone
                outcome = Outcome(FAILED, f"{type(error).__name__}: {error}")
            yield key, outcome
