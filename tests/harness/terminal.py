"""A program on a pseudo-terminal, as a person would use it."""
import fcntl
import os
import struct
import termios

from .processes import PATIENCE_S, Process, read_until, wait_until


class Terminal:
    def __init__(self, command, rows=24, columns=80, **options):
        self.fd, self.inner_fd = os.openpty()
        self.unread, self.text = bytearray(), ""
        self.resize(rows, columns)
        self.first_modes = self.modes()
        streams = dict(stdin=self.inner_fd, stdout=self.inner_fd, stderr=self.inner_fd)
        self.process = Process(
            command, preexec_fn=lambda: fcntl.ioctl(self.inner_fd, termios.TIOCSCTTY, 0),
            **{**streams, **options})

    def modes(self):
        return termios.tcgetattr(self.inner_fd)

    def resize(self, rows, columns):
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, wanted):
        """Waits for this to be shown after the last match. Returns the text up to its end."""
        return self._take(read_until(self.fd, wanted, self.unread))

    def _take(self, size):
        text = self.unread[:size].decode(errors="replace")
        del self.unread[:size]
        self.text += text
        return text

    def _has_ended(self):
        ended = self.process.poll() is not None
        try:
            while data := os.read(self.fd, 65536):
                self.unread += data
        except BlockingIOError:
            pass
        return ended

    def finish(self, code=0):
        """Waits for the end, and checks the exit code unless that is None. Returns all text."""
        os.set_blocking(self.fd, False)
        try:
            wait_until(self._has_ended, "the program on the terminal to end", PATIENCE_S)
        finally:
            self._take(len(self.unread))
            print(self.text)
        assert code is None or self.process.returncode == code, \
            f"ended with {self.process.returncode}, not {code}: {self.text}"
        return self.text

    def close(self):
        self.process.close()
        os.close(self.fd)
        os.close(self.inner_fd)
