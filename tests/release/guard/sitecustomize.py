"""On PYTHONPATH, this makes every Python process refuse and record its traffic and look-ups beyond loopback."""

import os
import sys
from pathlib import Path

LOCAL = (None, "", "localhost", "127.0.0.1", "::1")
HOST_OF = {
    "socket.getaddrinfo": lambda host, *_: host,
    "socket.gethostbyname": lambda host: host,
    "socket.gethostbyaddr": lambda host: host,
    "socket.getnameinfo": lambda address: address[0],
    # An address that is no tuple is a Unix socket's, or that of a socket which is connected already.
    **dict.fromkeys(
        ["socket.connect", "socket.sendto", "socket.sendmsg"],
        lambda _, address: address[0] if isinstance(address, tuple) else None,
    ),
}


def refuse(event, arguments):
    if event in HOST_OF and (host := HOST_OF[event](*arguments)) not in LOCAL:
        with Path(os.environ["NETWORK_ATTEMPTS"]).open("a", encoding="utf-8") as attempts:
            print(event, host, sys.argv, file=attempts)
        raise OSError(f"the network is cut off: {host}")


sys.addaudithook(refuse)
