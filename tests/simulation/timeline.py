"""Virtual time, and processes that share it. Each process is an event loop of its own.

A crash is a loop that never runs again, so no `finally` block or task of its can do anything.
"""

import asyncio
import contextvars
import heapq
import itertools
import math
from collections import Counter

from roundsman.store.redis.clock import Clock

NEW_MONTH_MS = 1_801_440_000_000
DAY_S = 86_400


class Step:
    """A callback that waits for its turn."""

    __slots__ = ("args", "callback", "context", "process")

    def __init__(self, process, callback, args, context):
        self.process, self.callback, self.args = process, callback, args
        self.context = contextvars.copy_context() if context is None else context

    def cancel(self):
        self.callback = None

    def run(self):
        if self.callback:
            asyncio._set_running_loop(self.process)
            self.context.run(self.callback, *self.args)


class Timeline(Clock):
    """Runs one step at a time, and jumps to the next. It is also the store's clock."""

    def __init__(self, month_left_s=DAY_S):
        self._epoch_ms = NEW_MONTH_MS - round(month_left_s * 1000)
        self.elapsed_ms = 0
        self.notes = []
        """When, who and what. They are put into words only for a reader."""
        self.failures = []
        """Exceptions that nothing should have raised."""
        self.processes = []
        self.over = False
        self._steps = []
        self._never_run = []
        self._order = itertools.count()
        self._births = Counter()
        self.outside = self.new_process("world")

    def now_ms(self):
        return self._epoch_ms + self.elapsed_ms

    def observe(self, store_ms):
        pass

    def override(self):
        return str(self.now_ms())

    def new_process(self, role):
        self._births[role] += 1
        self.processes.append(Process(self, role, f"{role}-{self._births[role]}"))
        return self.processes[-1]

    def note(self, what):
        self.notes.append((self.elapsed_ms, here().name, what))

    def schedule(self, at_ms, step):
        heapq.heappush(self._steps, (max(at_ms, self.elapsed_ms), next(self._order), step))
        return step

    def run(self, main, most_s):
        """Return whether the coroutine finished in that much virtual time."""
        task = self.outside.spawn(main)
        try:
            while self._steps and not task.done() and self.elapsed_ms < most_s * 1000:
                self.elapsed_ms, _, step = heapq.heappop(self._steps)
                if not step.process.alive:
                    self._never_run.append(step)
                elif step.process.paused:
                    self.schedule(step.process.paused_until_ms, step)
                else:
                    step.run()
        finally:
            asyncio._set_running_loop(None)
        return task.done()

    def close(self):
        """Unwind every coroutine, which Python would otherwise do noisily at some later time."""
        self.over = True
        try:
            # The last steps are the tasks' callbacks, which take them out of what outlives a seed.
            while (tasks := self._unfinished()) or self._steps or self._never_run:
                for task in tasks:
                    task.cancel()
                steps = self._never_run + [step for _, _, step in self._steps]
                self._never_run, self._steps = [], []
                for step in steps:
                    step.run()
        finally:
            asyncio._set_running_loop(None)

    def _unfinished(self):
        return [task for process in self.processes for task in process.tasks if not task.done()]


class Process(asyncio.AbstractEventLoop):
    def __init__(self, timeline, role, name):
        self.timeline, self.role, self.name = timeline, role, name
        self.alive = True
        self.paused_until_ms = 0
        self.tasks = []
        self._troubles = []
        self.on_crash = self.on_exit = self.on_sigterm = lambda: None

    @property
    def paused(self):
        return self.alive and self.paused_until_ms > self.timeline.elapsed_ms

    def suffer(self, seconds):
        """Note a time in which, by some fault, it may fail to act or to be heard."""
        now_ms = self.timeline.now_ms()
        self._troubles.append((now_ms, now_ms + seconds * 1000))

    def was_healthy(self, from_ms, to_ms):
        return not any(start <= to_ms and from_ms <= end for start, end in self._troubles)

    async def pause(self, seconds):
        self.suffer(seconds)
        self.paused_until_ms = self.timeline.elapsed_ms + round(seconds * 1000)
        await asyncio.sleep(0)

    async def crash(self):
        self.on_crash()
        await self.exit()

    async def exit(self):
        self.alive = False
        self.suffer(math.inf)
        self.on_exit()
        await self.create_future()

    def spawn(self, work):
        task = self.create_task(work)
        task.add_done_callback(self._note_failure)
        return task

    def _note_failure(self, task):
        if not task.cancelled() and task.exception():
            self.timeline.failures.append(task.exception())

    # What asyncio needs of a loop

    def time(self):
        return self.timeline.elapsed_ms / 1000

    def call_at(self, when, callback, *args, context=None):
        at_ms = math.ceil(round(when * 1000, 3))
        return self.timeline.schedule(at_ms, Step(self, callback, args, context))

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_soon(self, callback, *args, context=None):
        return self.timeline.schedule(0, Step(self, callback, args, context))

    call_soon_threadsafe = call_soon

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **options):
        self.tasks.append(asyncio.Task(coro, loop=self, **options))
        return self.tasks[-1]

    def run_in_executor(self, executor, function, *args):
        future = self.create_future()
        future.set_result(function(*args))
        return future

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        """Only the garbage collector calls this, at no time that a seed could fix."""


here = asyncio.get_running_loop
"""The process that is running."""


def history_lines(notes):
    return [f"{at_ms / 1000:9.3f}  {who:<14}{what}" for at_ms, who, what in notes]


async def nap(bell, seconds):
    """Sleep until the event is set, or for that long."""
    alarm = here().call_later(seconds, bell.set)
    await bell.wait()
    alarm.cancel()
    bell.clear()
