"""Deals faults from shuffled decks, so that several overlap, but never on one victim."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.soak.faults import Blow

_STUCK_SECONDS = 180
# Without lulls the task would seldom get as far as to claim anything.
_GUST, _LULL_SECONDS = 10, 8


class Storm:
    """`struck` counts by kind the faults that took effect. One that `missed` is dealt again.

    `in_load` counts those of them that began while `is_loading()`. A lull lasts until
    `answers()` rises.
    """

    def __init__(self, rig, history, plan, is_loading, answers):
        self.struck, self.missed = Counter(), Counter()
        self.in_load = Counter()
        self._is_loading, self._answers = is_loading, answers
        self._dealt = 0
        self._rig, self._history, self._plan = rig, history, plan
        self._shuffler, self._dice = random.Random(plan.seed), random.Random(f"{plan.seed} blows")
        self._hand = []

    def blow(self, count, note, stop):
        """Return once `count` more faults have taken effect, and have been undone, or at `stop`."""
        goal, running, dealt = self.struck.total() + count, {}, time.monotonic()
        at_once = self._plan.at_once
        with ThreadPoolExecutor(at_once) as pool:
            while (left := goal - self.struck.total()) > 0 and not stop.is_set():
                if len(running) < min(at_once, left) and (move := self._next(running, left)):
                    kind, blow = move
                    note(f"{kind.name}: {blow.victim}")
                    running[blow.victim] = kind, self._is_loading(), pool.submit(kind.strike, blow)
                    time.sleep(self._dice.uniform(0, 2 * self._plan.gap_seconds))
                    self._dealt += 1
                    if self._dealt % _GUST == 0:
                        self._lull()
                    dealt = time.monotonic()
                else:
                    time.sleep(0.2)
                    assert time.monotonic() < dealt + _STUCK_SECONDS, "no fault finds a victim"
                self._collect(running, note)

    def _lull(self):
        before, end = self._answers(), time.monotonic() + _LULL_SECONDS
        while self._answers() == before and time.monotonic() < end:
            time.sleep(0.1)

    def _collect(self, running, note):
        for victim, (kind, loading, outcome) in list(running.items()):
            if outcome.done():
                del running[victim]
                took_effect = outcome.result()
                note(f"{kind.name}: {victim} {'is over' if took_effect else 'missed'}")
                (self.struck if took_effect else self.missed)[kind.name] += 1
                self.in_load[kind.name] += took_effect and loading
                if not took_effect:
                    self._hand.append(kind)

    def _next(self, running, left):
        """The first card in hand that has a victim. A card may have to wait for one."""
        plan = self._plan
        playable = [kind for kind in self._hand if not (kind.fatal and plan.spared)]
        if len(playable) + len(running) < min(left, plan.at_once + 1):
            shuffled = self._shuffler.sample(plan.deck, len(plan.deck))
            self._hand += shuffled if plan.shuffle else plan.deck
        for kind in self._hand:
            barred = running.keys() | (plan.spared if kind.fatal else set())
            if victims := sorted(set(kind.victims(self._rig)) - barred):
                self._hand.remove(kind)
                dice = random.Random(self._dice.random())
                victim = dice.choice(victims)
                return kind, Blow(rig=self._rig, history=self._history, victim=victim, dice=dice)
        return None
