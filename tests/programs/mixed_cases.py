"""Python under native code and over it. The comments name lines for the tests."""

import ctypes
import sys
import threading
import time

library = ctypes.CDLL(sys.argv[1])


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(20_000))  # spin


def größe():
    spin(0.3)  # größe


def generate():
    yield library.first_library(ctypes.CFUNCTYPE(None)(größe))  # generate


class Model:
    def __init__(self):
        list(generate())  # __init__


def nap():
    time.sleep(0.3)  # nap


def nest(depth):
    if depth:
        return sum(map(nest, [depth - 1]))
    spin(0.1)
    return 0


Model()  # module
nest(150)
thread = threading.Thread(target=nap)
thread.start()
thread.join()
