"""The pieces that commands are made of."""

import base64
from unittest.mock import Mock

import click
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.cli import output
from moorage.cli.diff import print_job_diff
from moorage.cli.exec_session import EscapeWatcher
from moorage.cli.flags import DURATION_NS, Switch, normalize
from moorage.cli.lookup import get_from_node
from moorage.commands.alloc.files import frame_data


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-detach", is_flag=True)
@click.option("-t", cls=Switch, default=True)
@click.option("-m")
@click.argument("rest", nargs=-1)
def sample(**flags):
    return flags


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-detach", {"detach": True}),
        ("--detach", {"detach": True}),
        ("-detach=true", {"detach": True}),
        ("--detach=false", {}),
        ("-t", {}),
        ("-t=false", {"t": False}),
        ("-m=a=b", {"m": "a=b"}),
        ("-m=", {"m": ""}),
        ("--m -detach", {"m": "-detach"}),
        ("- -detach", {"rest": ("-", "-detach")}),
        ("-- --detach", {"rest": ("--detach",)}),
        ("ls --all -t=false", {"rest": ("ls", "--all", "-t=false")}),
    ],
)
def test_flags_are_read_as_go_reads_them(line, expected):
    args = normalize(click.Context(sample, **sample.context_settings), line.split())
    assert (
        sample.main(args, standalone_mode=False)
        == {"detach": False, "t": True, "m": None, "rest": ()} | expected
    )


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), ("1h30m", 5400), ("1.5s", 1.5), ("250ms", 0.25)])
def test_durations(text, seconds):
    assert DURATION_NS.convert(text, None, None) == seconds * 10**9


@pytest.mark.parametrize(("seconds", "text"), [(0, "0s"), (0.25, "250ms"), (200, "3m20s"), (3601, "1h")])
def test_durations_are_shown_in_two_units(seconds, text):
    assert output.duration(int(seconds * 10**9)) == text


def test_no_escape_code_gets_through_and_json_still_reads_back(capsys):
    text = "a\x1b]0;title\x07\x9b31m\r\x7f\u202eb"
    output.say(text)
    output.warn(text)
    output.table([text], [[text + "\nforged row"]])
    printed = "".join(capsys.readouterr())
    assert printed.count("\n") == 4 and printed.replace("\n", "").isprintable()
    output.print_json({text: text})
    printed = capsys.readouterr().out
    assert printed.replace("\n", "").isprintable() and orjson.loads(printed) == {text: text}


def test_columns_line_up_past_wide_characters(capsys):
    output.table(("Name", "On"), [("港町", True), ("harbour", "")])
    assert capsys.readouterr().out == "Name     On\n港町     true\nharbour  <none>\n"


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.binary(max_size=20), max_size=5), st.integers(1, 50))
def test_frames_are_read_however_the_stream_is_cut(pieces, size):
    frames = [{"Data": base64.b64encode(piece).decode(), "File": 'a}{"b}'} for piece in pieces]
    stream = b"{}".join(map(orjson.dumps, frames))
    assert b"".join(frame_data(stream[at : at + size] for at in range(0, len(stream), size))) == b"".join(
        pieces
    )


@pytest.mark.parametrize(
    ("typed", "sent"),
    [(b"~.", None), (b"ls\r~.", None), (b"a~.", b"a~."), (b"~~.", b"~."), (b"~/bin\r", b"~/bin\r")],
)
def test_the_escape_counts_only_at_the_start_of_a_line(typed, sent):
    assert EscapeWatcher(b"~").filter(typed) == sent


def test_a_diff_is_laid_out_as_nomad_lays_it_out(capsys):
    fields = [
        {"Type": "None", "Name": "AutoRevert", "Old": "false", "New": "false"},
        {"Type": "Edited", "Name": "Canary", "Old": "0", "New": "1"},
    ]
    group = {
        "Type": "Edited",
        "Name": "g",
        "Updates": {"ignore": 2, "canary": 1},
        "Objects": [{"Type": "Edited", "Name": "Update", "Fields": fields}],
        "Tasks": [{"Type": "Added", "Name": "t", "Annotations": ["forces create"]}],
    }
    print_job_diff({"Type": "Edited", "ID": "web", "TaskGroups": [group]}, verbose=False)
    assert capsys.readouterr().out.splitlines() == [
        '+/- Job: "web"',
        '+/- Task Group: "g" (1 canary, 2 ignore)',
        "  +/- Update {",
        '        AutoRevert: "false"',
        '    +/- Canary:     "0" => "1"',
        "      }",
        '  + Task: "t" (forces create)',
        "",
    ]


@pytest.mark.parametrize(("node", "wait_s"), [({}, 2), ({"Moorage": {"Link": {"RoundTrip": 3 * 10**9}}}, 17)])
def test_the_wait_for_a_nodes_details_follows_its_link(node, wait_s):
    api = Mock()
    get_from_node(api, node, "/v1/client/stats")
    assert api.request.call_args.kwargs["timeout_s"] == wait_s
