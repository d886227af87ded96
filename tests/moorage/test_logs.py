import orjson

from chaos.live.cluster import LiveCluster


def test_the_log_keeps_to_its_level_and_format_from_its_first_line():
    with LiveCluster(1, 0, config='log_level = "warn"\nlog_json = true\nsentinel {}') as cluster:
        lines = [orjson.loads(line) for line in cluster.servers[0].log().splitlines()]
    assert {line["@level"] for line in lines} == {"warn"}
    assert "sentinel has no effect" in lines[0]["@message"]
