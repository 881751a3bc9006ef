"""python_cases.py NAME [ARGUMENT]"""

import asyncio
import multiprocessing
import os
import subprocess
import sys
import time

import roctx


def spellings():
    from roctx.context_decorators import RoctxProfiler, RoctxRange

    @roctx.range("decorated")
    def fails():
        raise ValueError

    @RoctxRange()
    def unnamed(value):
        """Its own words."""
        return value

    @roctx.range("coroutine")
    async def sleeps():
        await asyncio.sleep(0.05)

    @roctx.range("generator")
    def yields():
        time.sleep(0.05)
        yield 1

    async def both():
        await asyncio.gather(sleeps(), sleeps())

    try:
        with roctx.range("block é"):
            fails()
    except ValueError:
        roctx.mark("raised")
    assert (unnamed(3), unnamed.__doc__, list(yields())) == (3, "Its own words.", [1])
    asyncio.run(both())

    roctx.nameOsThread("python main")
    assert (roctx.rangePush("pushed"), roctx.rangePop(), roctx.rangePop()) == (0, 0, -1)
    roctx.rangeStop(roctx.rangeStart("started"))
    roctx.profilerPause(roctx.getThreadId())
    roctx.mark("hidden")
    with RoctxProfiler(roctx.getThreadId()):
        roctx.mark("shown")
    roctx.mark("hidden")


def interleaved():
    async def wait(name, seconds):
        with roctx.range(name):
            await asyncio.sleep(seconds)

    @roctx.range
    async def bare():
        await asyncio.gather(wait("short", 0.01), wait("long", 0.3))
        return 1

    assert asyncio.run(bare()) == 1


def pypi_nvtx():
    import nvtx

    @nvtx.annotate("decorated", color="red")
    def work():
        with nvtx.annotate("block", domain="mine", category="io"):
            nvtx.mark("mark")

    for _ in range(3):
        work()
    nvtx.end_range(nvtx.start_range("started", domain="mine"))
    nvtx.push_range("pushed")
    nvtx.pop_range()


def work(count):
    for _ in range(int(count)):
        with roctx.range("work"):
            pass


def pool(method):
    workers = [multiprocessing.get_context(method).Process(target=work, args=[100]) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def child_with_own_environment():
    subprocess.run([sys.executable, __file__, "work", "5"], env={"PYTHONPATH": "/nowhere"}, check=True)


def serve():
    """Python misses a signal that comes just before a sleep until that is over, so each is short."""
    for _ in range(1200):
        time.sleep(0.05)


def worker():
    work(1000)
    try:
        with roctx.range("serve"):
            os.write(1, b"ready\n")
            serve()
    except KeyboardInterrupt:
        roctx.mark("stopped")


def server():
    for rank in range(8):
        subprocess.Popen([sys.executable, __file__, "worker"], env={**os.environ, "RANK": str(rank)})
    serve()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
