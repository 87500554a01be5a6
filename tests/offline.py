"""Runs shell lines where there is only loopback, and prints those that tried to reach further.

`unshare -rn python offline.py LINE...`. The kernel counts each packet for which it has no route,
so this sees native code, child processes and name lookups too, and nothing can leave.
"""

import fcntl
import socket
import struct
import subprocess
import sys
from pathlib import Path

SET_FLAGS, UP = 0x8914, 1


def unroutable():
    names, values = Path("/proc/net/snmp").read_text().splitlines()[:2]
    count = int(values.split()[names.split().index("OutNoRoutes")])
    if (six := Path("/proc/net/snmp6")).exists():
        count += int(dict(map(str.split, six.read_text().splitlines()))["Ip6OutNoRoutes"])
    return count


if __name__ == "__main__":
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
    for line in sys.argv[1:]:
        before = unroutable()
        subprocess.run(line, shell=True, check=True, stdout=sys.stderr)
        if unroutable() > before:
            print(line)
