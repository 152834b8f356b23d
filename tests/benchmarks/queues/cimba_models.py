"""Three queues in Cimba, in the fastest form that we found.

A job is only a unit in a container, and the mean latency comes from the containers' mean levels by
Little's law, with the known arrival rate and service. So Cimba gets no quantiles, and we do.
"""

import time

import cimba as cb
import numpy as np
from cimba import random

VISITS = 300_000


class Stage(cb.Model):
    queue: cb.Container
    onward: cb.Ref[cb.Container]
    level: cb.Output[float]

    @cb.process
    def server(self):
        while True:
            self.queue.get(1)
            cb.hold(random.exponential(1.0))
            self.onward.put(1)

    @cb.on_end
    def measure(self):
        self.level = self.queue.mean_level()


class Last(cb.Model):
    queue: cb.Container
    level: cb.Output[float]

    @cb.process
    def server(self):
        while True:
            self.queue.get(1)
            cb.hold(random.exponential(1.0))

    @cb.on_end
    def measure(self):
        self.level = self.queue.mean_level()


class Line(cb.Model):
    gap: cb.Param[float] = 1.0
    stages: list[Stage]
    last: Last
    entrance: cb.Ref[cb.Container]

    @cb.process
    def arrivals(self):
        while True:
            cb.hold(random.exponential(self.gap))
            self.entrance.put(1)


class Priority(cb.Model):
    """One container holds all waiting jobs, and a counter says how many have priority."""

    gap: cb.Param[float] = 1.0
    share: cb.Param[float] = 0.5
    queue: cb.Container
    urgent: int = 0
    changed: float = 0.0
    area: float = 0.0
    level: cb.Output[float]

    @cb.process
    def arrivals(self):
        while True:
            cb.hold(random.exponential(self.gap))
            if random.uniform(0.0, 1.0) < self.share:
                self.area += self.urgent * (cb.now() - self.changed)
                self.changed = cb.now()
                self.urgent += 1
            self.queue.put(1)

    @cb.process
    def server(self):
        while True:
            self.queue.get(1)
            if self.urgent:
                self.area += self.urgent * (cb.now() - self.changed)
                self.changed = cb.now()
                self.urgent -= 1
            cb.hold(random.exponential(1.0))

    @cb.on_end
    def measure(self):
        self.level = self.queue.mean_level() - self.area / cb.now()


def run(name, load, high, replications):
    """Each replication's mean latency, and the CPU seconds and the visits of one."""
    if name == "priority":
        model, rate = Priority(), load - high
        model.share, parts = high / load, [model]
    else:
        model, rate = Line(), load
        model.stages, model.last = [Stage() for _ in range(9 * (name == "line"))], Last()
        parts = [*model.stages, model.last]
        for part in parts:
            part.queue = cb.Container()
        model.entrance = parts[0].queue
        for stage, following in zip(model.stages, parts[1:], strict=True):
            stage.onward = following.queue
    model.gap = 1 / load
    window = cb.Window(warmup=500, duration=VISITS / load / len(parts))
    cb.Experiment(model, replications=1, window=window, seed=0).run(workers=1)  # compile
    start = time.process_time()
    results = cb.Experiment(model, replications=replications, window=window, seed=1).run(workers=1)
    seconds = (time.process_time() - start) / replications
    levels = sum(np.ravel(results[part].level) for part in parts)
    return levels / rate + len(parts), seconds, VISITS
