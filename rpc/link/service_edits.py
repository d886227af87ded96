"""Sending a service's list of instances as its difference from the last one sent on the same connection."""

from collections.abc import Iterable
from functools import lru_cache

from rpc.link.protocol import MalformedFrameError, ServiceEdit, ServiceInstance, TemplateData

_Instances = tuple[ServiceInstance, ...]


class ServiceLists:
    """Each end of a session has one."""

    def __init__(self) -> None:
        self._last: dict[str, _Instances] = {}

    def keep_only(self, watched: Iterable[str]) -> None:
        """For each `Watch`. What is watched again later comes whole."""
        self._last = {name: self._last[name] for name in watched if name in self._last}

    def pack(self, name: str, instances: _Instances) -> TemplateData:
        before, self._last[name] = self._last.get(name, ()), instances
        edit = _edit(_Same(before), _Same(instances))
        if any(isinstance(piece, tuple) for piece in edit):
            return TemplateData(service_edits={name: edit})
        return TemplateData(services={name: instances})

    def unpack(self, data: TemplateData) -> TemplateData:
        """An edit of what is no longer watched is dropped."""
        edits = data.service_edits.items()
        edited = {name: _edited(self._last[name], edit) for name, edit in edits if name in self._last}
        self._last |= (services := data.services | edited)
        return TemplateData(data.variables, services)


class _Same:
    """A key by identity. All who watch a service share its lists, so its edit is worked out once."""

    def __init__(self, instances: _Instances) -> None:
        self.instances = instances

    def __hash__(self) -> int:
        return id(self.instances)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.instances is self.instances


@lru_cache(maxsize=32)
def _edit(before: _Same, after: _Same) -> ServiceEdit:
    places = {_key(instance): place for place, instance in enumerate(before.instances)}
    pieces: list[tuple[int, int] | ServiceInstance] = []
    for instance in after.instances:
        if (place := places.get(_key(instance))) is None or before.instances[place] != instance:
            pieces.append(instance)
        elif pieces and isinstance(last := pieces[-1], tuple) and last[1] == place:
            pieces[-1] = (last[0], place + 1)
        else:
            pieces.append((place, place + 1))
    return tuple(pieces)


def _key(instance: ServiceInstance) -> tuple[str, str, str, int]:
    return instance.alloc_id, instance.node_id, instance.entry.name, instance.entry.port


def _edited(before: _Instances, edit: ServiceEdit) -> _Instances:
    after: list[ServiceInstance] = []
    for piece in edit:
        if not isinstance(piece, tuple):
            after.append(piece)
        elif 0 <= piece[0] < piece[1] <= len(before):
            after += before[piece[0] : piece[1]]
        else:
            raise MalformedFrameError("an edit that does not fit the service's last list")
    return tuple(after)
