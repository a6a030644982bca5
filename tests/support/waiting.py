"""Wait for a condition instead of sleeping.

    rows = eventually(lambda: db.rows(sql))                   # until it is truthy
    eventually(lambda: db.value(sql), equals=3)
    eventually(get_status, until=lambda status: status["phase"] == "Running")

A probe that fails an assertion, or raises one of `ignoring`, is tried again.
"""

import asyncio
import inspect
import pprint
import time

TIMEOUT = 90
_UNSET = object()


class _Wait:
    def __init__(self, probe, until, equals, timeout, what):
        self.accepts = until or (bool if equals is _UNSET else lambda value: value == equals)
        self.what = what or getattr(probe, "__qualname__", repr(probe))
        if equals is not _UNSET:
            self.what += f" to equal {_show(equals)}"
        self.timeout = timeout
        self.deadline = time.monotonic() + timeout
        self.pause = 0.02

    def next_pause(self, last):
        __tracebackhide__ = True
        if time.monotonic() > self.deadline:
            error = last if isinstance(last, BaseException) else None
            raise AssertionError(
                f"waited {self.timeout:g} s for {self.what}; "
                f"last {'error' if error else 'value'}: {_show(last)}"
            ) from error
        self.pause = min(self.pause * 1.4, 0.25)
        return self.pause


def _show(value):
    return pprint.pformat(value, width=120)[:6000]


def eventually(probe, until=None, *, equals=_UNSET, timeout=TIMEOUT, ignoring=(), what=None):
    """Return the first value of `probe()` that passes, or fail showing the last one."""
    __tracebackhide__ = True
    wait = _Wait(probe, until, equals, timeout, what)
    while True:
        try:
            last = probe()
            if inspect.isawaitable(last):
                raise TypeError("the probe is asynchronous: use eventually_async")
            if wait.accepts(last):
                return last
        except AssertionError as error:
            last = error
        except ignoring as error:
            last = error
        time.sleep(wait.next_pause(last))


async def eventually_async(
    probe,
    until=None,
    *,
    equals=_UNSET,
    timeout=TIMEOUT,  # noqa: ASYNC109 - a cancellation could not show the last value
    ignoring=(),
    what=None,
):
    """As `eventually`; the probe may return a value or an awaitable."""
    __tracebackhide__ = True
    wait = _Wait(probe, until, equals, timeout, what)
    while True:
        try:
            last = probe()
            if inspect.isawaitable(last):
                last = await last
            if wait.accepts(last):
                return last
        except AssertionError as error:
            last = error
        except ignoring as error:
            last = error
        await asyncio.sleep(wait.next_pause(last))
