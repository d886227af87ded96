import random

import pytest

from fsm.records.observation import ServiceEntry
from rpc.link.protocol import MalformedFrameError, ServiceInstance, TemplateData, decode_from_server, encode
from rpc.link.service_edits import ServiceLists


def instance(number, passing=True):
    return ServiceInstance(f"a{number}", "web", "n", "n", "dc1", ServiceEntry("web", passing=passing))


def test_any_series_of_lists_arrives_as_it_was_sent():
    rng, leader, node = random.Random(1), ServiceLists(), ServiceLists()
    for _ in range(300):
        instances = tuple(instance(rng.randrange(6), rng.random() < 0.8) for _ in range(rng.randrange(8)))
        frame = decode_from_server(encode(leader.pack("web", instances)))
        assert node.unpack(frame) == TemplateData(services={"web": instances})


def test_a_change_to_one_of_a_thousand_instances_sends_that_one():
    leader, instances = ServiceLists(), tuple(map(instance, range(1000)))
    leader.pack("web", instances)
    frame = leader.pack("web", (*instances[:500], instance(500, False), *instances[501:]))
    assert frame == TemplateData(service_edits={"web": ((0, 500), instance(500, False), (501, 1000))})


def test_a_service_that_is_dropped_and_watched_again_comes_whole():
    leader, node, instances = ServiceLists(), ServiceLists(), tuple(map(instance, range(3)))
    node.unpack(leader.pack("web", instances))
    on_its_way = leader.pack("web", instances[1:])
    node.keep_only([])
    leader.keep_only([])
    assert node.unpack(on_its_way) == TemplateData()
    assert node.unpack(leader.pack("web", instances)).services == {"web": instances}


def test_an_edit_beyond_the_last_list_is_malformed():
    node = ServiceLists()
    node.unpack(TemplateData(services={"web": (instance(1),)}))
    with pytest.raises(MalformedFrameError):
        node.unpack(TemplateData(service_edits={"web": ((0, 2),)}))
