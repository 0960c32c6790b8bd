"""Runs a command in a terminal. Its first argument is what to do there: JSON pairs of what to wait for and then to type."""

import fcntl
import json
import os
import pty
import signal
import struct
import sys
import termios

signal.alarm(60)
child, terminal = pty.fork()
if child == 0:
    os.execvp(sys.argv[2], sys.argv[2:])


def resize(rows, columns):
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))


resize(30, 100)
for awaited, keys in json.loads(sys.argv[1]):
    seen = b""
    while awaited.encode() not in seen:
        piece = os.read(terminal, 4096)
        os.write(2, piece)
        seen += piece
    if isinstance(keys, list):
        resize(*keys)
    else:
        os.write(terminal, keys.encode())
status = os.waitpid(child, 0)[1]
print(os.waitstatus_to_exitcode(status), "restored" if termios.tcgetattr(terminal)[3] & termios.ECHO else "raw")
