"""Fixed work that passes between Python and native code: json, re, zlib, sort, recursion."""

import json
import re
import sys
import time
import zlib


def nest(depth: int) -> int:
    if depth:
        return sum(map(nest, [depth - 1]))  # through C at every level
    text = json.dumps([{"k": i, "v": str(i * i)} for i in range(3000)])
    rows = sorted(json.loads(text), key=lambda r: r["v"])
    return len(rows) + len(re.findall(r"\d+", text)) + zlib.crc32(zlib.compress(text.encode()))


if sys.argv[1:] == ["wait"]:
    print("ready", flush=True)
    input()
wall, cpu = time.monotonic(), time.thread_time()
total = sum(nest(i % 30) for i in range(120))
print(f"wall={time.monotonic() - wall:.4f} cpu={time.thread_time() - cpu:.4f} sum={total}", flush=True)
