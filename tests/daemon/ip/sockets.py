"""The two ends of the tests' TCP and UDP conversations. A server prints "ready" first.

usage: sockets.py ROLE [ARGUMENT...]
"""

import errno
import hashlib
import random
import socket
import sys
import time

PORT = 5000
PATIENCE = 60  # seconds


def first_interface() -> str:
    return next(name for _, name in socket.if_nameindex() if name in ("ib0", "roce0"))


def serve() -> None:
    """Answers each connection with the host's name and a digest of what came."""
    server = socket.create_server(("", PORT), family=socket.AF_INET6, dualstack_ipv6=True)
    print("ready", flush=True)
    while True:
        with server.accept()[0] as peer, peer.makefile("rb") as stream:
            digest = hashlib.sha256(stream.read()).hexdigest()
            peer.sendall(f"{socket.gethostname()} {digest}".encode())


def ask(host: str, size: str = "1") -> None:
    """Prints the name of whoever answers, or the error's."""
    data = random.Random(size).randbytes(int(size))
    try:
        with socket.create_connection((host, PORT), PATIENCE) as peer:
            peer.sendall(data)
            peer.shutdown(socket.SHUT_WR)
            name, digest = peer.makefile().read().split()
    except OSError as error:
        sys.exit(errno.errorcode.get(error.errno or 0, repr(error)))
    assert digest == hashlib.sha256(data).hexdigest(), "the bytes have changed on their way"
    print(name)


def datagram_socket(address: str) -> socket.socket:
    return socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET, socket.SOCK_DGRAM)


def listen(address: str) -> None:
    """Prints the size of the first datagram for a group or a broadcast address."""
    receiver = datagram_socket(address)
    receiver.bind((address, PORT))
    group = socket.inet_pton(receiver.family, address)
    index = socket.if_nametoindex(first_interface()).to_bytes(4, sys.byteorder)
    if receiver.family == socket.AF_INET6:
        receiver.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, group + index)
    elif group[0] >> 4 == 14:
        receiver.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, group + bytes(4) + index)
    print("ready", flush=True)
    print(len(receiver.recv(65536)), flush=True)
    sys.stdin.read()


def shout(address: str, size: str) -> None:
    """Sends until it is killed, since a join takes a moment to reach the switches."""
    sender = datagram_socket(address)
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, first_interface().encode())
    while True:
        sender.sendto(bytes(int(size)), (address, PORT))
        time.sleep(0.05)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
