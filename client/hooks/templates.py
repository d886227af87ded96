"""A task's templates: rendered before it starts, and again when what they read changes.

Each rendering is also kept where the task cannot touch it. It stands in whenever a new one cannot be made,
so only a task's very first start can wait for the servers, and it tells a new agent what has really changed.
"""

import asyncio
import contextlib
import hashlib
import random
from collections.abc import Iterator
from functools import partial

from client.allocs import environment
from client.errors import NodeError
from client.hooks.network_interfaces import read_interfaces
from client.hooks.template_files import TemplateFiles
from client.interfaces.host import RestartCause, TaskError, TaskHandle
from fsm.records.base import SECOND
from fsm.records.job import Template
from fsm.records.scopes import key_for, name_of, namespace_of
from fsm.records.variable import KEYS_PREFIX, paths_below, site_of
from jobspec import template as engine
from jobspec.errors import SpecError, quote
from rpc.auth.workloads import Reader
from rpc.link import catalog
from rpc.link.protocol import ServiceInstance, TemplateData, Watch
from rpc.views.services import service_id_of

MAX_SOURCE_BYTES = 1024 * 1024
# How long a first rendering may wait before an event says for what.
_QUIET_WAIT_S = 1.0


class _BadEnvironmentError(SpecError):
    restarts = False


class Templates:
    def __init__(self, task: TaskHandle, files: TemplateFiles) -> None:
        self._task, self._files = task, files
        self._specs = dict(enumerate(task.task.templates))
        self._key = partial(key_for, namespace_of(task.job.id))
        self._reader = Reader(task.job.id, task.group.name, task.task.name, task.node.site)
        self._own_paths = tuple(map(name_of, self._reader.own_paths()))
        self._key_paths = tuple(
            map(name_of, paths_below(KEYS_PREFIX, task.job.id, task.group.name, task.task.name))
        )
        self._last: dict[int, str] = {}
        # For those that read the clock or draw random values: a digest of all else in the newest rendering.
        self._steady: dict[int, bytes] = {}
        self._variables: dict[str, None] = {}
        self._services: dict[str, None] = {}
        self._missing: dict[str, None] = {}
        # Those that have read a service.
        self._reading_services: set[int] = set()
        self._complaint = ""
        self._rendered_from, self._reads_site = task.template_data, task.is_per_site
        # Templates never see what templates set, or each rendering could differ from the one before.
        task.extra_env.clear()
        self._env = environment.node_values(task.node, task.site, task.job.region)
        self._env |= task.environment(contained=task.task.driver != "raw_exec")
        self._paths = {number: task.interpolate(spec.dest_path) for number, spec in self._specs.items()}
        self._sources = {number: task.interpolate(spec.source_path) for number, spec in self._specs.items()}

    def restore(self) -> None:
        """Take up the kept renderings, and the environment that they gave the running task."""
        self._recall()
        with contextlib.suppress(SpecError):
            self._export()

    async def look_ahead(self) -> None:
        """Have the node fetch what these will read, since it may be cut off when the task's turn comes."""
        while True:
            sources = self._take_sources()
            for number in self._specs:
                # The start reports these. A source may also be an artifact that is not here yet.
                with contextlib.suppress(SpecError, OSError):
                    await self._files.in_background(partial(self._render, number, sources))
            self._watch()
            await self._news()

    async def render_all(self) -> None:
        self._recall()
        with _as_task_error():
            texts = await self._wait_for_all()
            for number, text in texts.items():
                anew = self._task.task.restart_policy.render_templates or text != self._last.get(number)
                if anew or not self._files.exists(self._paths[number]):
                    await self._write(number, text)
            self._export()

    async def follow(self) -> None:
        """A template that fails here leaves the task with what it has."""
        self.restore()
        while True:
            if changed := await self._changed():
                acting = [
                    self._specs[number] for number in changed if self._specs[number].change_mode != "noop"
                ]
                await asyncio.sleep(random.uniform(0, max((s.splay_ns for s in acting), default=0) / SECOND))
                await self._apply(await self._changed())
            await self._news()

    async def _wait_for_all(self) -> dict[int, str]:
        timeout_s: float | None = _QUIET_WAIT_S
        while len(texts := await self._render_each()) < len(self._specs):
            if timeout_s is None:
                self._complain(f"Missing: {', '.join(self._missing)}")
            try:
                async with asyncio.timeout(timeout_s):
                    await self._news()
            except TimeoutError:
                timeout_s = None
        return texts

    async def _news(self) -> None:
        """Wait until something that these templates read differs from what they were last given."""

        def read(data: TemplateData) -> object:
            variables = [data.variables.get(self._key(path), "unknown") for path in self._variables]
            services = catalog.as_seen(data.services, per_site=self._reads_site)
            return variables, [services.get(self._key(name)) for name in self._services]

        while read(self._task.template_data) == read(self._rendered_from):
            await self._task.template_data_changed()

    async def _changed(self) -> dict[int, str]:
        try:
            texts = await self._render_each(only_those_that_watch=True)
        except (SpecError, OSError) as error:
            self._complain(f"Template failed: {error}")
            if isinstance(error, _BadEnvironmentError) and error.restarts:
                # Its next start fails with the cause. Running on would hide that it has the old secret.
                self._task.restart("Template no longer gives a valid environment", RestartCause.REQUEST)
            return {}
        return {number: text for number, text in texts.items() if text != self._last.get(number)}

    async def _apply(self, changed: dict[int, str]) -> None:
        written: dict[int, Template] = {}
        for number, text in changed.items():
            try:
                is_change = number in self._last
                await self._write(number, text)
                if is_change:
                    written[number] = self._specs[number]
            except OSError as error:
                self._complain(f"Template failed: {error}")
        if restarting := {number for number, spec in written.items() if spec.change_mode == "restart"}:
            cause = RestartCause.CATALOG if restarting <= self._reading_services else RestartCause.REQUEST
            self._task.restart("Template with change_mode restart re-rendered", cause)
            return
        signals = (spec.change_signal for spec in written.values() if spec.change_mode == "signal")
        for name in dict.fromkeys(signals):
            try:
                await self._task.signal(name, "Template re-rendered")
            except NodeError as error:
                self._complain(f"Template failed to send signals: {error}")

    async def _render_each(self, *, only_those_that_watch: bool = False) -> dict[int, str]:
        """Those that have a text, new or kept. Raises SpecError or OSError for one that never had any."""
        texts, sources = dict(self._last), self._take_sources()
        self._missing = {}
        for number, spec in self._specs.items():
            if spec.once and number in self._last:
                continue
            try:
                rendered = await self._files.in_background(partial(self._render, number, sources))
            except (SpecError, OSError) as error:
                if number not in self._last or isinstance(error, _BadEnvironmentError):
                    raise
                self._complain(f"Template failed, and keeps its last rendering: {error}")
                continue
            if rendered.services:
                self._reading_services.add(number)
            watches = rendered.variables or rendered.services
            if rendered.text is not None and (watches or not only_those_that_watch):
                texts[number] = rendered.text
        self._watch()
        return texts

    def _watch(self) -> None:
        services = tuple(map(self._key, self._services))
        if self._reads_site:
            services = tuple(map(catalog.shared_key, services))
        self._task.watch(Watch(tuple(map(self._key, self._variables)), services))

    def _take_sources(self) -> engine.Sources:
        data = self._rendered_from = self._task.template_data
        return engine.Sources(
            self._env,
            {name_of(key): items for key, items in data.variables.items() if self._may_read(key)},
            {
                name_of(key): list(map(_entry, instances))
                for key, instances in catalog.as_seen(data.services, per_site=self._reads_site).items()
                if key == self._key(name_of(key))
            },
            self._key_paths,
            read_interfaces,
            listable_paths=[path for path in self._own_paths if path not in self._key_paths],
            namespace=namespace_of(self._task.job.id),
        )

    def _render(self, number: int, sources: engine.Sources) -> engine.Rendered:
        spec = self._specs[number]
        parsed = engine.parse(self._source(number), spec.left_delim, spec.right_delim, name=spec.dest_path)
        render = partial(engine.render, parsed, error_on_missing_key=spec.err_missing_key, env=spec.envvars)
        rendered = render(sources)
        if rendered.is_volatile and rendered.text is not None:
            # Time alone is no change, or each restart would bring on the next.
            self._steady[number] = hashlib.sha256(ascii(render(sources.steady()).text).encode()).digest()
            with contextlib.suppress(OSError):
                if self._files.last_rendering(f"{number}-steady") == self._steady[number]:
                    rendered = rendered._replace(text=self._last.get(number, rendered.text))
        for path in rendered.variables:
            if not self._may_read(self._key(path)):
                raise SpecError(f"the task may not read {quote(path)}, {self._why_not(path)}")
        self._variables.update(dict.fromkeys(rendered.variables))
        self._services.update(dict.fromkeys(rendered.services))
        self._missing.update((f"nomadVar({path})", None) for path in rendered.unknown_variables)
        self._missing.update((f"nomadService({name})", None) for name in rendered.unknown_services)
        self._missing.update((f"key({name})", None) for name in rendered.missing_keys)
        try:
            (rendered.text or "").encode(errors="strict" if spec.envvars else "surrogateescape")
        except UnicodeError:
            raise SpecError(f"{quote(spec.dest_path)} would not be valid UTF-8") from None
        if spec.envvars and rendered.text is not None:
            try:
                engine.parse_env(rendered.text)
            except SpecError as error:
                bad = _BadEnvironmentError(str(error))
                bad.restarts = spec.change_mode == "restart"
                raise bad from None
        return rendered

    def _may_read(self, key: str) -> bool:
        return self._reader.may_read(key, self._task.variable_access)

    def _why_not(self, path: str) -> str:
        if site_of(path) not in (None, self._reader.site or None):
            return "which is not of this node's site"
        return f"only {', '.join(self._own_paths)}, and what a policy grants its job"

    def _source(self, number: int) -> str:
        if not (path := self._sources[number]):
            return self._specs[number].embedded_tmpl
        source = self._files.read(path, MAX_SOURCE_BYTES + 1)
        if len(source) > MAX_SOURCE_BYTES:
            raise SpecError(f"{quote(path)} is larger than {MAX_SOURCE_BYTES // 1024} KiB")
        return source.decode(errors="surrogateescape")

    def _recall(self) -> None:
        for number in self._specs:
            with contextlib.suppress(OSError):
                kept = self._files.last_rendering(number)
                self._last[number] = kept.decode(errors="surrogateescape")

    async def _write(self, number: int, text: str) -> None:
        data, spec = text.encode(errors="surrogateescape"), self._specs[number]
        await self._files.in_background(partial(self._files.write, number, self._paths[number], data, spec))
        self._last[number] = text
        if steady := self._steady.pop(number, None):
            await self._files.in_background(partial(self._files.keep, f"{number}-steady", steady))

    def _export(self) -> None:
        for number, spec in self._specs.items():
            if spec.envvars and number in self._last:
                self._task.extra_env.update(engine.parse_env(self._last[number]))

    def _complain(self, message: str) -> None:
        if message != self._complaint:
            self._complaint = message
            self._task.emit("Template", message)


@contextlib.contextmanager
def _as_task_error() -> Iterator[None]:
    try:
        yield
    except (SpecError, OSError) as error:
        # A full disk may clear; a wrong template or path will not.
        transient = isinstance(error, OSError) and error.errno is not None
        raise TaskError(f"Template failed: {error}", recoverable=transient, event="Template") from None


def _entry(instance: ServiceInstance) -> engine.ServiceEntry:
    entry = instance.entry
    return engine.ServiceEntry(
        service_id_of(instance.alloc_id, instance.group, entry),
        entry.name,
        entry.address,
        entry.port,
        entry.tags,
        instance.node_id,
        instance.node_name,
        instance.datacenter,
        name_of(instance.job_id),
        instance.alloc_id,
        entry.meta,
        entry.passing,
    )
