import pytest

from jobspec.durations import format_duration, parse_duration
from jobspec.interpolate import interpolate, interpolate_config

VALUES = {"A": "${B}", "B": "b", "meta.my-key": "m"}


def test_known_names_are_replaced_once_and_others_stay():
    text = '${A} ${ meta.my-key } ${env["B"]} ${SHELL_VAR} ${B:-x} $B'
    assert interpolate(text, VALUES) == "${B} m b ${SHELL_VAR} ${B:-x} $B"


def test_driver_config_is_interpolated_at_every_depth_and_unescaped():
    config = {"args": ["${B}", "$${B}"], "mount": [{"target": "/${B}", "readonly": True}]}
    assert interpolate_config(config, VALUES) == {
        "args": ["b", "${B}"],
        "mount": [{"target": "/b", "readonly": True}],
    }


@pytest.mark.parametrize("text", ["0s", "250ms", "1.5s", "1m30s", "2h0m0s", "-1s"])
def test_durations_read_back_as_written(text):
    assert format_duration(parse_duration(text)) == text


@pytest.mark.parametrize("text", ["", "5", "1d", "s", "1 s", "9999999h", "\u0661s"])
def test_bad_durations(text):
    with pytest.raises(ValueError, match="a duration such as"):
        parse_duration(text)
