"""When to stand for election. The library runs the election itself.

A server first asks whether it would win (the pre-vote of the Raft dissertation, section 9.6), so one
that is cut off or was removed never raises the term of a working cluster.
"""

import math

from fsm.raft.engine import Engine
from fsm.raft.links import Link, Links
from fsm.raft.log import Log
from fsm.raft.messages import PreVote, PreVoteRequest, Vote, VoteRequest
from fsm.raft.timing import Timing
from fsm.world import World


class Election:
    def __init__(self, world: World, timing: Timing, log: Log, engine: Engine, links: Links) -> None:
        self._clock, self._random = world.clock, world.random
        self._timing, self._log, self._engine, self._links = timing, log, engine, links
        self._heard_at = -math.inf
        self._attempt = 0
        self._backers: list[str] = []
        self._wait_s = timing.haste_s
        self.due_at = -math.inf

    @property
    def doubts_leader(self) -> bool:
        return self._heard_at == -math.inf

    def heard_leader(self) -> None:
        self._heard_at = self._clock.monotonic()
        self._wait_s = self._timing.haste_s
        self._put_off(self._timing.silence_s, self._timing.silence_s * 1.5)

    def lost_leader(self) -> None:
        """A closed link is only a hint. If the leader lives, the others refuse the pre-vote."""
        self._heard_at = -math.inf
        self._put_off(self._timing.haste_s / 4, self._timing.haste_s * 1.5)

    def canvass(self) -> None:
        self._heard_at = -math.inf
        self._back_off()
        for link in self._links.all():
            link.ping(self._clock.monotonic())
        # A server whose disk has yet to take the last term would only run the terms up.
        if self._log.server_id not in self._log.roster.voters or self._log.durable_term < self._log.term:
            return
        self._attempt += 1
        self._backers = [self._log.server_id]
        for link in self._voter_links():
            link.send(PreVoteRequest(self._attempt, self._log.last_term, self._log.last_index))
        self._stand_if_backed()

    def stand(self) -> None:
        self._heard_at = -math.inf
        self._back_off()
        request = self._engine.campaign()
        for link in self._voter_links():
            link.send_when_durable(request)

    def on_pre_vote_request(self, link: Link, request: PreVoteRequest) -> None:
        up_to_date = (request.last_term, request.last_index) >= (self._log.last_term, self._log.last_index)
        link.send(PreVote(self._log.term, request.attempt, up_to_date and not self._has_live_leader()))

    def on_pre_vote(self, link: Link, answer: PreVote) -> None:
        if answer.granted and answer.attempt == self._attempt and self._backers:
            self._backers.append(link.peer.id)
            self._stand_if_backed()

    def on_vote_request(self, link: Link, request: VoteRequest) -> None:
        granted = self._engine.vote(link.peer.id, request)
        if granted:
            self._back_off()
        link.send_when_durable(Vote(self._log.term, granted))

    def on_vote(self, link: Link, vote: Vote) -> None:
        if vote.granted:
            self._engine.count_vote(link.peer.id, vote.term)

    def _has_live_leader(self) -> bool:
        # Less than `silence_s`, since the asker may have had its last heartbeat one beat before this server.
        recent_s = self._timing.silence_s - self._timing.heartbeat_s
        return self._engine.is_leader or self._clock.monotonic() - self._heard_at < recent_s

    def _stand_if_backed(self) -> None:
        if len(self._backers) >= self._log.roster.quorum and not self._engine.is_leader:
            self.stand()

    def _voter_links(self) -> list[Link]:
        return [link for voter in self._log.roster.voters if (link := self._links.dialled.get(voter))]

    def _back_off(self) -> None:
        """Waits grow, so that an election ends even where disks or links are slow."""
        self._put_off(self._wait_s, self._wait_s * 2)
        self._wait_s = min(self._wait_s * 1.5, self._timing.silence_s)

    def _put_off(self, least_s: float, most_s: float) -> None:
        self._backers = []
        self.due_at = self._clock.monotonic() + self._random.uniform(least_s, most_s)
