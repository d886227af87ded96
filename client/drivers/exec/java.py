"""The `java` driver: `exec`, with the node's own `java` as the command."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from client.drivers.exec.driver import Exec
from client.drivers.exec.root import SYSTEM_FOLDERS
from client.supervisor import linux
from fsm.records.node import DriverInfo


class Java(Exec):
    name = "java"
    _java = ""

    @property
    def _home(self) -> Path:
        return Path(self._java).parent.parent

    def _command(self, config: Mapping[str, Any]) -> list[str]:
        words = [self._java, *config.get("jvm_options", ())]
        if config.get("class_path"):
            words += ["-cp", config["class_path"]]
        if config.get("jar_path"):
            words += ["-jar", config["jar_path"]]
        if config.get("class"):
            words.append(config["class"])
        return [*words, *config.get("args", ())]

    def _system_folders(self) -> Sequence[str]:
        is_among_them = any(self._home.is_relative_to(folder) for folder in SYSTEM_FOLDERS)
        return SYSTEM_FOLDERS if is_among_them else (*SYSTEM_FOLDERS, str(self._home))

    def _examine(self) -> DriverInfo:
        if not (found := shutil.which("java", path=self._base_env.get("PATH"))):
            return DriverInfo(False, "There is no java on the agent's PATH")
        self._java = os.path.realpath(found)
        # Java 8 keeps its runtime one folder down. Reading this spares the start of a JVM.
        release = linux.read(f"{self._home}/release") or linux.read(f"{self._home.parent}/release")
        if not (release or (self._home / "lib/jvm.cfg").exists() or self._home.name == "jre"):
            return DriverInfo(False, f"{self._java} is not in a Java runtime's bin folder")
        info = super()._examine()
        if info.healthy and (version := re.search(rb'^JAVA_VERSION="([\w.+-]+)"', release, re.MULTILINE)):
            return replace(info, attributes=info.attributes | {"driver.java.version": version[1].decode()})
        return info
