"""Draws lanes as plain boxes, placed by percentages, so that the page needs no script."""

from collections.abc import Sequence
from html import escape

from chaos.report.lanes import Lane, Lanes, Span, Track, pack

_ROW_PX, _STRIP_PX, _LABEL_PX = 24, 18, 14
# What a character of a label takes of the timeline's width, unzoomed.
_CHARACTER_SHARE = 0.0058
_TICK_STEPS_S = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400)
_LEGEND = ("leader", "pending", "running", "unknown", "stopping", "complete", "failed", "lost")
_STAGE_WORDS = {"faults": "start", "stopping": "stop all", "stopped": "", "collected": ""}


def clock(seconds: float) -> str:
    minutes, rest_s = divmod(round(seconds, 1), 60)
    hours, minutes = divmod(int(minutes), 60)
    parts = ((hours, "h"), (minutes, "m"), (round(rest_s, 1), "s"))
    return "".join(f"{count:g}{unit}" for count, unit in parts if count) or "0s"


class Drawing:
    def __init__(self, lanes: Lanes, least_s: float = 1.0) -> None:
        self._lanes, self._width_s = lanes, max(lanes.end_s, least_s) * 1.06

    def html(self, violation_times_s: Sequence[float], *, legend: bool = True) -> str:
        """One legend, with its zoom, serves every drawing on a page."""
        rows = [self._axis(), self._operator(), *map(self._host, self._lanes.hosts.values())]
        lines = [
            f'<div class="stage" style="{self._left(stage.start_s)}"><span>{word}</span></div>'
            for stage in self._lanes.stages
            if (word := _STAGE_WORDS.get(stage.state, stage.state))
        ]
        lines += [
            f'<div class="violation" style="{self._left(t)}"><a href="#violation-{number}">{number}</a></div>'
            for number, t in enumerate(violation_times_s, 1)
        ]
        zooms = "".join(
            f'<label><input type="radio" name="zoom" id="zoom{n}"{" checked" * (n == 1)}>{n}&times;</label>'
            for n in (1, 3, 10)
        )
        keys = "".join(f'<span><i class="{state}"></i>{state}</span>' for state in _LEGEND)
        keys += '<span><i class="process"></i>a process really ran</span>'
        keys += '<span><i class="lasting"></i>fault</span>'
        return f'<div class="legend">{keys}<span class="zoom">Zoom {zooms}</span></div>' * legend + (
            f'<div class="scroll"><div class="lanes">{"".join(rows)}'
            f'<div class="overlay">{"".join(lines)}</div></div></div>'
        )

    def _left(self, t: float) -> str:
        return f"left:{100 * t / self._width_s:.3f}%"

    def _end_s(self, span: Span) -> float:
        return self._lanes.end_s if span.end_s is None else span.end_s

    def _box(self, span: Span, kind: str, top_px: int | None = None, name: str = "", text: str = "") -> str:
        end_s = self._end_s(span)
        when = clock(span.start_s) + (f" to {clock(end_s)}" if end_s > span.start_s else "")
        title = "\n".join(filter(None, (name, span.label or span.state, span.detail, when)))
        place = f"{self._left(span.start_s)};width:{100 * (end_s - span.start_s) / self._width_s:.3f}%"
        place += "" if top_px is None else f";top:{top_px}px"
        attributes = f'class="{kind} {escape(span.state)}" style="{place}" title="{escape(title)}"'
        return f"<div {attributes}>{escape(text)}</div>"

    def _label(self, text: str, t: float, top_px: int, kind: str) -> str:
        return f'<div class="label {kind}" style="{self._left(t)};top:{top_px}px">{escape(text)}</div>'

    def _label_end_s(self, start_s: float, text: str) -> float:
        return start_s + (len(text) + 2) * _CHARACTER_SHARE * self._width_s

    def _axis(self) -> str:
        step_s = next(
            (step for step in _TICK_STEPS_S if self._width_s / step <= 14), int(self._width_s // 10)
        )
        ticks = [
            self._label(clock(t), t, 20, "tick") for t in range(0, int(self._width_s * 0.97) + 1, step_s)
        ]
        return _row("", ticks, 38)

    def _operator(self) -> str:
        spans = list(self._lanes.requests.values())
        rows = pack([(span.start_s, self._label_end_s(span.start_s, span.label)) for span in spans])
        boxes = [
            self._box(span, "request", 4 + row * _LABEL_PX, text=span.label)
            for span, row in zip(spans, rows, strict=True)
        ]
        return _row("operator", boxes, 8 + (max(rows, default=0) + 1) * _LABEL_PX)

    def _host(self, lane: Lane) -> str:
        boxes = [self._box(fault, "fault") for fault in lane.faults]
        fault_rows = pack([(f.start_s, self._label_end_s(f.start_s, f.label)) for f in lane.faults])
        boxes += [
            self._label(fault.label, fault.start_s, 2 + row * _LABEL_PX, "of-fault")
            for fault, row in zip(lane.faults, fault_rows, strict=True)
        ]
        top_px = 4 + (max(fault_rows, default=-1) + 1) * _LABEL_PX
        boxes += [self._box(span, "strip", top_px, text=span.label) for span in lane.states]
        top_px += _STRIP_PX + 2
        tracks = list(lane.tracks.values())
        rows = pack([self._room_for(track) for track in tracks])
        for track, row in zip(tracks, rows, strict=True):
            boxes += self._track(track, top_px + row * _ROW_PX)
        return _row(lane.host, boxes, top_px + (max(rows, default=-1) + 1) * _ROW_PX + 2)

    def _label_start_s(self, track: Track) -> float:
        """On the bar if it fits, and else after it."""
        start_s, end_s = track.extent_s(self._lanes.end_s)
        return start_s if self._label_end_s(start_s, track.name) <= end_s else end_s

    def _room_for(self, track: Track) -> tuple[float, float]:
        start_s, end_s = track.extent_s(self._lanes.end_s)
        return start_s, max(
            self._label_end_s(end_s, ""), self._label_end_s(self._label_start_s(track), track.name)
        )

    def _track(self, track: Track, top_px: int) -> list[str]:
        return [
            *(self._box(span, "bar", top_px, track.name) for span in track.states),
            *(self._box(span, "under", top_px + 17, track.name) for span in track.processes),
            self._label(track.name, self._label_start_s(track), top_px + 1, "of-alloc"),
        ]


def _row(name: str, boxes: list[str], height_px: int) -> str:
    return (
        f'<div class="lane"><div class="host">{escape(name)}</div>'
        f'<div class="time" style="height:{height_px}px">{"".join(boxes)}</div></div>'
    )
