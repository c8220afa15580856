"""Makes up what ranks recorded, so that the diagnosis and the views can be tested with no job."""

from collections import Counter

from pgsim.diagnosis.verdict import diagnose
from pgsim.record.calls import Call, Group, Site, Step
from pgsim.record.history import History, Incident, Member, mark_what_the_store_kept, rounds_of
from pgsim.record.processes import RankResult


class Story:
    def __init__(self, size):
        self.ranks = list(range(size))
        self.world = Group("0", "default_pg", tuple(self.ranks))
        self.members = [
            Member(rank, RankResult(rank, 1, 100 + rank, None, None), 0) for rank in self.ranks
        ]
        self.now = 1.0
        self._positions = Counter()

    def group(self, *ranks):
        return Group(str(ranks), f"pair{ranks[0]}{ranks[-1]}", ranks)

    def but(self, *ranks):
        return [rank for rank in self.ranks if rank not in ranks]

    def call(self, ranks=None, op="all_reduce", *, group=None, line=10, until="ended", **fields):
        """`until` is the last stage that it reaches."""
        group = group or self.world
        stages = ["issued", "started", "entered", "ended"]
        times = dict.fromkeys(stages[: stages.index(until) + 1], self.now)
        calls = []
        for rank in group.members if ranks is None else ranks:
            channel = rank, group, op in ("send", "recv") and (op, fields["peer"])
            self._positions[channel] += 1
            position, member = self._positions[channel], self.members[rank]
            defaults = {
                "count": 4,
                "reduction": "sum" if op == "all_reduce" else "",
                "seq": position,
            }
            site = Site(op, "Float", f"/jobs/train.py:{line}")
            calls.append(Call(group, site, position, **{**times, **defaults, **fields}))
            calls[-1].steps = len(member.steps)
            member.calls.append(calls[-1])
        self.now += 0.001
        return calls

    def block(self, ranks=None, op="all_reduce", **fields):
        return self.call(ranks, op, until="entered", **fields)

    def step(self, ranks=None, weights=None):
        for rank in self.ranks if ranks is None else ranks:
            steps = self.members[rank].steps
            steps.append(Step(len(steps) + 1, self.now, 8, (weights or {}).get(rank, 0)))
        self.now += 0.001

    def train(self, steps):
        for _ in range(steps):
            self.call()
            self.step()

    def happen(self, rank, kind, text="", *, after=0.01, **fields):
        self.now += after
        self.members[rank].incidents.append(Incident(self.now, kind, text, **fields))

    def time_out(self, rank):
        self.happen(rank, "timeout", "Watchdog caught collective operation timeout", after=600)
        self.happen(rank, "signal", "SIGABRT", after=60, sender="itself")
        for other in self.but(rank):
            self.happen(other, "dismissed", "SIGTERM", sender="launcher")

    @property
    def history(self):
        rounds = rounds_of(self.members)
        mark_what_the_store_kept(rounds)
        return History(rounds, self.now)

    def restart(self):
        """Returns the story of the next attempt, whose members are also this one's."""
        later = Story(len(self.ranks))
        later.now = self.now + 5
        for member in later.members:
            member.start = later.now
            member.process = RankResult(member.rank, 2, 200 + member.rank, None, None)
        self.members = self.members + later.members
        return later

    def verdict(self, outcome="failed"):
        diagnosis = diagnose(self.history, outcome)
        self.summary, self.findings = diagnosis.summary, diagnosis.findings
        return diagnosis.cause, diagnosis.culprits
