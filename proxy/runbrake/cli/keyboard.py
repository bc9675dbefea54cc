"""Puts a question to the person at the terminal, whatever has become of standard input and output.

The proxy shares the event loop, so nothing here may block. It polls, since not every system can wait on /dev/tty.
"""

import asyncio
import os
import termios
from collections.abc import Iterable
from contextlib import suppress

from runbrake.cli.terminal import printable

_POLL_SECONDS = 0.05
_TERMINAL = "/dev/tty"


def is_in_the_foreground() -> bool:
    try:
        with open(_TERMINAL, "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


class Keyboard:
    def __init__(self) -> None:
        """Raise OSError if the process has no terminal."""
        # This is opened anew, so the agent's own reads and writes still block.
        self._terminal = os.open(_TERMINAL, os.O_RDWR | os.O_NONBLOCK)

    def close(self) -> None:
        os.close(self._terminal)

    async def ask(self, lines: Iterable[str], prompt: str) -> str | None:
        """Return the line that is typed after the prompt, or None at the end of input."""
        text = "\n".join(map(printable, [*lines, prompt]))
        try:
            await self._until_in_the_foreground()
            # What was typed before the question is no answer to it.
            termios.tcflush(self._terminal, termios.TCIFLUSH)
            await self._write(text)
            return await self._read_line()
        except (OSError, termios.error):
            # The terminal has hung up.
            return None

    def say(self, line: str) -> None:
        """End the line of a prompt that got no answer, and say why."""
        with suppress(OSError):
            os.write(self._terminal, f"\n{printable(line)}\n".encode())

    async def _until_in_the_foreground(self) -> None:
        """A job that reads from the background is suspended, and here that would suspend the proxy."""
        has_said_so = False
        while os.tcgetpgrp(self._terminal) != os.getpgrp():
            if not has_said_so:
                self.say("runbrake: the run has a question, and will ask it once it is in the foreground")
                has_said_so = True
            await asyncio.sleep(_POLL_SECONDS)

    async def _write(self, text: str) -> None:
        data = text.encode(os.device_encoding(self._terminal) or "utf-8", "backslashreplace")
        while data:
            try:
                data = data[os.write(self._terminal, data) :]
            except BlockingIOError:
                await asyncio.sleep(_POLL_SECONDS)

    async def _read_line(self) -> str | None:
        typed = b""
        # If the agent has put the terminal in raw mode, a line comes in pieces and ends in a carriage return.
        while not typed.endswith((b"\n", b"\r")):
            await asyncio.sleep(_POLL_SECONDS)
            await self._until_in_the_foreground()
            with suppress(BlockingIOError):
                piece = os.read(self._terminal, 4096)
                if not piece:
                    return None
                typed += piece
        return typed.decode(errors="replace").strip()
