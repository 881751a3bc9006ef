"""launch_cases.py LIBRARY FAULT: a loop on the stand-in GPU. The comments name lines for the tests."""

import ctypes
import multiprocessing
import sys
import time

gpu, fault = ctypes.CDLL(sys.argv[1]), sys.argv[2]


def encode():
    gpu.launch(b"encoder", ctypes.c_uint64(1_000_000))  # encode


def decode():
    gpu.launch(b"decoder", ctypes.c_uint64(3_000_000))  # decode


def collate():
    sum(range(700_000))  # collate


def fetch():
    time.sleep(0.015)  # fetch


def log():
    gpu.gpu_synchronize()  # log
    time.sleep(0.002)


gpu.gpu_init()
with multiprocessing.get_context("fork").Pool(1) as pool:
    for _ in range(80):
        {"collate": collate, "fetch": fetch, "log": log, "pool": lambda: pool.apply(fetch)}.get(fault, int)()
        encode()
        decode()
gpu.gpu_synchronize()
