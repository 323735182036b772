"""torch_server.py threads|asyncio [--healthy]

Answers each connection with a forward pass: in a thread of its own, or in a task. Its client is no relative of it, and
asks every few milliseconds. Meanwhile a background thread, three times each, holds the model's lock while it sleeps,
hogs the GIL, and collects a large heap. With --healthy it does none of that, and the client rests between requests.
Prints {ns, lines}: how long each of those took, and its line.
"""

import asyncio
import gc
import os
import socket
import sys
import threading
import time

import torch
import workload
from stopwatch import Stopwatch, marked_lines, terms_for

ROUNDS = 3
STALL = 0.4
HEALTHY = "--healthy" in sys.argv

listener = socket.create_server(("127.0.0.1", 0))
model_lock = threading.Lock()
watch = Stopwatch()


def start_client() -> None:
    if os.fork() != 0:
        os.wait()
        return
    address = listener.getsockname()
    listener.close()
    try:
        is_grandchild = os.fork() == 0
        while is_grandchild:
            with socket.create_connection(address) as connection:
                connection.recv(1)
            time.sleep(STALL if HEALTHY else 0.004)
    finally:
        os._exit(0)


def answer() -> bytes:
    with model_lock, torch.no_grad():
        model(request).relu()
    return b"."


def serve_with_threads() -> None:
    def handle(connection: socket.socket) -> None:
        with connection:
            connection.send(answer())

    while True:
        threading.Thread(target=handle, args=[listener.accept()[0]], daemon=True).start()


async def serve_with_tasks() -> None:
    async def handle(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(answer())
        writer.close()

    await (await asyncio.start_server(handle, sock=listener)).serve_forever()


def maintain() -> None:
    time.sleep(0.1)
    with model_lock, watch.timing("lock"):
        time.sleep(STALL)  # lock
    time.sleep(0.1)
    with watch.timing("gil"):
        sum(range(terms))  # gil
    time.sleep(0.1)
    with watch.timing("gc"):
        gc.collect()  # gc
    time.sleep(0.1)


start_client()
gc.disable()
index: list[list[None]] = [[] for _ in range(0 if HEALTHY else 3_000_000)]
terms = terms_for(STALL)
model, request = torch.nn.Linear(64, 64).cuda(), torch.zeros(8, 64, device="cuda")
answer()
serve = serve_with_threads if sys.argv[1] == "threads" else lambda: asyncio.run(serve_with_tasks())
threading.Thread(target=serve, daemon=True).start()
workload.ready()
# A tracer spends its first moments reading the files that the first stacks pass through.
time.sleep(1)
for _ in range(ROUNDS):
    if HEALTHY:
        time.sleep(3 * STALL)
    else:
        maintain()
workload.done({"ns": watch.ns, "lines": marked_lines(__file__)})
os._exit(0)
