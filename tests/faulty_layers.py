"""Layers that misbehave on request, while they are traced."""

import os
import signal
import time
from pathlib import Path

from runner import Layer


class Faulty(Layer):
    fault: str = "none"

    def apply(self, x, scope):
        print("a layer's own chatter")
        if self.fault == "raise":
            raise ZeroDivisionError("on purpose")
        if self.fault == "memory":
            bytearray(2**60)
        if self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        return x + 1 if self.fault == "wrong" and x.dtype == "float32" else x


class Dimmed(Layer):
    """Off by `share` in float32, in the cells that are smaller than `below`."""

    share: float
    below: float

    def apply(self, x, scope):
        return x * (1 - self.share * (abs(x) < self.below)) if x.dtype == "float32" else x


class Scaled(Layer):
    """Multiplies by the number in a file."""

    file: str

    def files(self):
        return [Path(self.file)]

    def apply(self, x, scope):
        return x * float(Path(self.file).read_text())


class Gate(Layer):
    """Waits, when `closed`, until the file `open` exists; and says so in the file `waiting`."""

    closed: bool = False

    def apply(self, x, scope):
        while self.closed and not Path("open").exists():
            Path(f"waiting.{os.getpid()}").write_text(str(os.getpid()))
            Path(f"waiting.{os.getpid()}").replace("waiting")
            time.sleep(0.02)
        return x
