"""A small data pipeline with ranges around its stages. It needs no GPU and no packages.

wavetap run -- python3 examples/pipeline.py
"""

import hashlib
import json
import multiprocessing
import random
import zlib

import roctx


@roctx.range("generate")
def generate(seed: int) -> bytes:
    numbers = random.Random(seed)
    return json.dumps([{"id": row, "value": numbers.random()} for row in range(5_000)]).encode()


def process(seed: int) -> str:
    with roctx.range("batch"):
        batch = generate(seed)
        with roctx.range("compress"):
            packed = zlib.compress(batch, level=9)
        with roctx.range("checksum"):
            return hashlib.sha256(packed).hexdigest()


if __name__ == "__main__":
    with multiprocessing.Pool(2) as workers:
        checksums = workers.map(process, range(40))
    roctx.mark("done")
    print(f"processed {len(checksums)} batches")
