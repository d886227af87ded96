"""What a node may say of its seats. A stolen one can harm its own site's slots, and nothing else."""

from collections.abc import Iterable

from fsm.epochs import DOUBLE_SAFE
from fsm.lease.messages import Request
from fsm.records.alloc import SlotKey
from fsm.records.base import HOUR
from fsm.records.voters import Term, VoterSet
from rpc.link.failover import Standing

MAX_SLOTS_A_NODE = 20_000
_MAX_IDS = 1000
_MAX_VOTERS = 16
_MAX_ID_CHARACTERS = 64
_MAX_NAME_CHARACTERS = 1024
_LONGEST_WAIT_NS = 200 * 365 * 24 * HOUR


def sound_ids(node_ids: tuple[str, ...]) -> list[str]:
    return [each for each in node_ids[:_MAX_IDS] if len(each) <= _MAX_ID_CHARACTERS]


def sound_standings(standings: tuple[Standing, ...], held: int) -> list[Standing]:
    return list(filter(_is_sound_standing, standings[: max(0, MAX_SLOTS_A_NODE - held)]))


def is_sound_request(request: Request) -> bool:
    return _is_sound_term(request.term) and 0 < request.length.wait_ns <= _LONGEST_WAIT_NS


def _is_sound_standing(standing: Standing) -> bool:
    if not (_is_sound_key(standing.slot) and _are_few_ids(standing.members)):
        return False
    if (report := standing.report) is None:
        return True
    seat = report.seat
    waits = all(0 <= wait_ns <= _LONGEST_WAIT_NS for wait_ns in (seat.wait_ns, report.left_ns))
    return waits and _is_sound_set(seat.voter_set) and _is_sound_term(Term(seat.epoch, ""))


def _is_sound_key(key: SlotKey) -> bool:
    is_main = key == SlotKey(key.job_id, key.group, key.index, site=key.site)
    return (
        is_main
        and _are_small([key.index])
        and 0 < len(key.job_id + key.group + key.site) <= _MAX_NAME_CHARACTERS
    )


def _is_sound_set(voter_set: VoterSet) -> bool:
    number = voter_set.number
    counts = (number.founded, number.generation, number.step, voter_set.floor)
    return _are_small(counts) and _are_few_ids(voter_set.voters) and _are_few_ids(voter_set.outgoing)


def _is_sound_term(term: Term) -> bool:
    return _are_small([term.epoch])


def _are_small(numbers: Iterable[int]) -> bool:
    return all(0 <= number < DOUBLE_SAFE * 15 // 16 for number in numbers)


def _are_few_ids(node_ids: tuple[str, ...]) -> bool:
    return len(node_ids) <= _MAX_VOTERS and len(sound_ids(node_ids)) == len(node_ids)
