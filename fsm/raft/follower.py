"""What a follower makes of an append, before the library may touch its log."""

from fsm.raft.engine import Engine
from fsm.raft.log import Log
from fsm.raft.messages import Accepted, Append, Rejected


def take_append(log: Log, engine: Engine, leader: str, append: Append) -> Accepted | Rejected:
    end = append.previous_index + len(append.entries)
    news = only_news(log, append)
    if news is None:
        # The log may go on past `end` with entries of a deposed leader, which must not count as committed.
        engine.follow(leader, append.term, min(append.commit_index, end))
    elif not engine.append(leader, news):
        return Rejected(log.term, append.stream, _where_to_resume(log, append.previous_index))
    return Accepted(log.term, append.stream, end)


def only_news(log: Log, append: Append) -> Append | None:
    """Strip the entries that the log holds already. None if that is all of them.

    Given a repeat, the library would cut the log after it, and with that lose acknowledged entries.
    """
    index, term = append.previous_index, append.previous_term
    if not log.holds(index, term):
        return append
    for position, (_, entry_index, entry_term) in enumerate(append.entries):
        if not log.holds(entry_index, entry_term):
            return Append(
                append.term, append.stream, index, term, append.commit_index, append.entries[position:]
            )
        index, term = entry_index, entry_term
    return None


def _where_to_resume(log: Log, mismatch_index: int) -> int:
    """Skip a whole conflicting term in one round trip, where the library goes back one entry."""
    term = log.term_at(mismatch_index)
    if term is None:
        return log.last_index + 1
    return max(log.first_index_of(term), log.commit_index + 1)
