#!/usr/bin/env python3
"""Stands in for a Python with TensorFlow, in tests. Each step takes 7 us and gives the float 5.

FAKE_FAULT is REQUEST:FAULT. FAKE_LOG is a file that gets each request's name, after the process's id.
"""

import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time

channel = socket.socket(fileno=3)
OUTPUT = [1, 1, struct.pack("=f", 5)]


def log(process, word):
    with open(os.environ.get("FAKE_LOG", os.devnull), "a") as file:
        print(process, word, file=file)


def encode(*values):
    parts = [value if isinstance(value, bytes) else str(value).encode() for value in values]
    return b"grapnel1" + struct.pack(f"={len(parts) + 1}Q", len(parts), *map(len, parts)) + b"".join(parts)


def send(*values):
    channel.sendall(encode(*values))


def requests(end):
    reader = end.makefile("rb")
    while reader.read(8):
        (count,) = struct.unpack("=Q", reader.read(8))
        name, *rest = [reader.read(size) for size in struct.unpack(f"={count}Q", reader.read(8 * count))]
        log(os.getpid(), name := name.decode())
        misbehave(name)
        yield name, rest


def serve_lane(end):
    for name, _ in requests(end):
        end.sendall(encode(0, 7000, *(OUTPUT if name == "sent" else [])))


def misbehave(request):
    when, _, fault = os.environ.get("FAKE_FAULT", "").partition(":")
    if when != request:
        return
    if fault == "hang":
        log(subprocess.Popen(["sleep", "600"]).pid, "helper")
        time.sleep(600)
    elif fault == "crash":
        print("Check failed: \033[2J", file=sys.stderr, flush=True)
        os.kill(os.getpid(), signal.SIGKILL)
    elif fault == "exit":
        sys.exit(9)
    elif fault == "garbage":
        channel.sendall(b"This is no message at all.")
    elif fault == "short":
        send(0, 7000, 1, "1 1000", b"")
    elif fault == "print":
        print('{"forged": "\033[2J"}', flush=True)
    elif fault == "grow":
        held = b"x" * 200_000_000
        time.sleep(len(held))


misbehave("hello")
send(os.getpid())
for name, rest in requests(channel):
    if name == "open_lane":
        ours, theirs = socket.socketpair()
        threading.Thread(target=serve_lane, args=(ours,), daemon=True).start()
        with theirs:
            socket.send_fds(channel, [encode(0)], [theirs.fileno()])
        continue
    answers = {
        "start": [os.environ.get("FAKE_VERSION", "9.9")],
        "open": [1],
        "load": [1],
        "keep_inputs": [0],
        "step": [7000, *OUTPUT],
        "trace": [7000, *OUTPUT, b""],
    }
    send(0, *([int(rest[1]), *[7000] * int(rest[1])] if name == "time" else answers.get(name, [])))
