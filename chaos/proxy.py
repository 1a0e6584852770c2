"""Relays one loopback port to another, which are its two arguments.

Stopping this process drops all traffic in silence, and what was sent meanwhile arrives late.
Killing it resets every connection, and refuses new ones.
"""

import socket
import sys
from contextlib import suppress
from threading import Thread

_HOST = "127.0.0.1"


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def _relay(client: socket.socket, port: int) -> None:
    with client, suppress(OSError), socket.create_connection((_HOST, port)) as server:
        answers = Thread(target=_pump, args=(server, client), daemon=True)
        answers.start()
        _pump(client, server)
        answers.join()


def main(own_port: int, broker_port: int) -> None:
    with socket.create_server((_HOST, own_port), backlog=1024) as listener:
        while True:
            Thread(target=_relay, args=(listener.accept()[0], broker_port), daemon=True).start()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
