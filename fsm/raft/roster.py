"""Who belongs to the cluster. A roster is a log entry, and counts from the moment it is in the log."""

from functools import cached_property

import msgspec

from fsm.raft.api import Member


class Roster(msgspec.Struct, frozen=True, dict=True):
    members: tuple[Member, ...] = ()
    # Ids are never reused, so a removed server that returns can be told so.
    removed: tuple[str, ...] = ()
    # A new cluster serves nothing until it has had this many voters. Then 0, for good.
    awaited_voters: int = 0

    @cached_property
    def voters(self) -> list[str]:
        return [member.id for member in self.members if member.voter]

    @cached_property
    def quorum(self) -> int:
        return len(self.voters) // 2 + 1

    def get(self, member_id: str | None) -> Member | None:
        for member in self.members:
            if member.id == member_id:
                return member
        return None

    def with_member(self, new: Member) -> "Roster":
        members = tuple({**{member.id: member for member in self.members}, new.id: new}.values())
        formed = sum(member.voter for member in members) >= self.awaited_voters
        return Roster(members, self.removed, 0 if formed else self.awaited_voters)

    def without(self, member_id: str) -> "Roster":
        members = tuple(member for member in self.members if member.id != member_id)
        return Roster(members, (*self.removed, member_id), self.awaited_voters)
