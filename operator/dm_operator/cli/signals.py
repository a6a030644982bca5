"""Turns the signals that end a command into an exception, so that it unwinds and cleans up."""

import signal


class Interrupted(BaseException):
    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.exit_code = 128 + number


def raise_on_signals() -> None:
    def interrupt(number: int, frame: object) -> None:
        # A second Ctrl-C must not cut the clean-up short.
        for each in ending:
            signal.signal(each, signal.SIG_IGN)
        raise Interrupted(number)

    ending = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
        ending.append(signal.SIGHUP)
    for each in ending:
        signal.signal(each, interrupt)
