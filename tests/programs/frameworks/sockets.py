"""Hangs on ZeroMQ's sockets: sockets.py CASE [fixed]. A fixed case is idle, or has slow work."""

import multiprocessing
import os
import sys
import threading
import time

import zmq

case, is_broken = sys.argv[1], "fixed" not in sys.argv
TCP, IPC = f"tcp://127.0.0.1:{os.environ['PORT']}", f"ipc://{os.getcwd()}/outputs"
LONG = 3600
cache = threading.Lock()


def ready():
    os.write(1, b"ready\n")


def started(target):
    multiprocessing.get_context("fork").Process(target=target, daemon=True).start()


def opened(kind, bind=None, connect=None):
    socket = zmq.Context.instance().socket(kind)
    (socket.bind if bind else socket.connect)(bind or connect)
    return socket


def lost_reply():
    def serve():
        with zmq.Context() as context, context.socket(zmq.REP) as requests:
            requests.bind(TCP)
            requests.recv()
            time.sleep(0 if is_broken else ready() or LONG)
        requests = opened(zmq.REP, bind=TCP)
        requests.get_monitor_socket(zmq.EVENT_ACCEPTED).poll(5000)
        ready()
        requests.recv()

    started(serve)
    server = opened(zmq.REQ, connect=TCP)
    server.send(b"reload")
    server.recv()  # at: lost_reply


def worker_stuck():
    def work():
        outputs = opened(zmq.PUSH, connect=IPC)
        with cache:
            outputs.send(b"token")
            with cache if is_broken else threading.Lock():  # at: worker_stuck
                time.sleep(LONG)

    started(work)
    outputs = opened(zmq.PULL, bind=IPC)
    outputs.recv()
    ready()
    while not outputs.poll(500):
        pass


def no_server():
    client = opened(zmq.REQ if is_broken else zmq.SUB, connect=TCP)
    if is_broken:
        client.send(b"hello")
    ready()
    client.recv()  # at: no_server


def idle_broker():
    """Healthy: a worker has reported to its broker, and both wait for a client."""

    def work():
        broker = opened(zmq.REQ, connect=TCP)
        broker.send(b"idle")
        broker.recv()

    started(work)
    everyone = opened(zmq.ROUTER, bind=TCP)
    everyone.recv_multipart()
    ready()
    everyone.recv_multipart()


globals()[case]()
