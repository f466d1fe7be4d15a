"""Kills a daemon at random moments under load, and checks what is there afterwards."""

import contextlib
import random
import threading

import wire
from harness import PATIENCE
from wire import Wire, content_of, key_of

SLOTS = 12


class Publisher:
    """Publishes into, and removes from, its own few keys. It knows what each may hold."""

    def __init__(self, name):
        self.name, self.dice, self.version = name, random.Random(name), 0
        self.possible = [{None} for _ in range(SLOTS)]
        self.confirmed = 0

    def step(self, client):
        slot = self.dice.randrange(SLOTS)
        key = key_of(f"{self.name}/{slot}")
        if self.possible[slot] != {None}:
            self.possible[slot].add(None)
            assert client.call({wire.REMOVE: {1: key}})[0] != wire.ERROR
            self.possible[slot] = {None}
            return
        self.version += 1
        size = self.dice.choice([100, 5_000, 300_000, 3_000_000])
        content, durable = content_of(f"{key}{self.version}", size), self.dice.random() < 0.7
        self.possible[slot].add(content)
        assert client.put(key, content, compile_ms=1e7, durable=durable, attached=content[:99])
        if durable:
            self.possible[slot] = {content}
            self.confirmed += 1

    def check(self, client):
        for slot, possible in enumerate(self.possible):
            found = client.get(key_of(f"{self.name}/{slot}"))
            assert found in possible, f"{self.name}/{slot} is lost, partial or stale"
            self.possible[slot] = {found}


def churn(client, dice):
    """Worthless bytes, which keep eviction busy, and now and then a compaction."""
    if dice.random() < 0.05:
        client.call({wire.COMPACT: {}})
    else:
        client.put(dice.randbytes(32), dice.randbytes(2_000_000))


def kill_under_load(daemon, rounds):
    """The daemon needs store.max_size=128M. Returns how many durable publishes were confirmed."""
    dice, churn_dice = random.Random(1), random.Random(2)
    publishers = [Publisher("a"), Publisher("b")]
    steps = [publisher.step for publisher in publishers] + [lambda c: churn(c, churn_dice)]
    for _ in range(rounds):
        progress, faults = threading.Semaphore(0), []

        def work(step, progress=progress, faults=faults):
            try:
                with contextlib.suppress(ConnectionError), Wire(daemon.socket) as client:
                    while True:
                        step(client)
                        progress.release()
            except Exception as fault:
                faults.append(fault)

        threads = [threading.Thread(target=work, args=(step,)) for step in steps]
        for thread in threads:
            thread.start()
        # The others are then at any point of their own steps.
        for _ in range(dice.randint(1, 40)):
            assert progress.acquire(timeout=PATIENCE)
        daemon.kill()
        for thread in threads:
            thread.join()
        assert not faults, faults

        daemon.start()
        with Wire(daemon.socket) as client:
            for publisher in publishers:
                publisher.check(client)
        daemon.expect(damaged=0)
    daemon.cli("verify")
    return sum(publisher.confirmed for publisher in publishers)
