"""A seeded trace of mixed sizes and costs, played against a real daemon and against LRU."""

import math
import random
from collections import OrderedDict
from dataclasses import dataclass

from wire import Wire, content_of, key_of


@dataclass
class Result:
    """Seconds of compile time."""

    saved: float = 0
    saved_by_lru: float = 0
    saved_without_limit: float = 0


def replay(daemon, requests, programs, largest=1e6, seed=1):
    """Popularity follows Zipf's law, and drifts: new programs keep arriving at the top."""
    dice = random.Random(seed)

    def log_uniform(low, high):
        return math.exp(dice.uniform(math.log(low), math.log(high)))

    # Over the trace, every program is replaced once.
    sizes = [int(log_uniform(4e3, largest)) for _ in range(2 * programs)]
    costs = [log_uniform(0.05, 100) for _ in sizes]
    ranks = dice.choices(range(programs), [(r + 1) ** -0.8 for r in range(programs)], k=requests)
    trace = [programs - 1 - rank + at * programs // requests for at, rank in enumerate(ranks)]

    result, seen, most_stored = Result(), set(), 0
    with Wire(daemon.socket) as client:
        for at, program in enumerate(trace):
            key, cost = key_of(program), costs[program]
            if client.get(key) is None:
                client.put(key, content_of(program, sizes[program]), compile_ms=cost * 1000)
            else:
                result.saved += cost
            result.saved_without_limit += cost * (program in seen)
            seen.add(program)
            if at % (requests // 50) == 0:
                most_stored = max(most_stored, daemon.stats()["stored_bytes"])

    # LRU gets as many bytes as the store was ever seen to hold, and has no overhead.
    cache, used = OrderedDict(), 0
    for program in trace:
        if program in cache:
            cache.move_to_end(program)
            result.saved_by_lru += costs[program]
            continue
        cache[program] = sizes[program]
        used += sizes[program]
        while used > most_stored:
            used -= cache.popitem(last=False)[1]
    return result
