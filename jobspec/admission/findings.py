"""Problems and warnings, each with its place in the job."""

from jobspec.errors import SpecError, quote

# Wording a problem costs far more than finding it, so hostile input may not ask for many.
MAX_PROBLEMS = 200
# Admission runs on a server's event loop, so the slow checks of one job share a budget.
MAX_EFFORT = 100_000


class Findings:
    def __init__(self) -> None:
        self.problems: list[str] = []
        self.warnings: list[str] = []
        self.effort = 0


class Place:
    """A block of a job, such as `group "web", task "nginx"`. It is put into words only when needed."""

    __slots__ = ("findings", "kind", "name", "parent")

    def __init__(self, parent: "Place | None" = None, kind: str = "job", name: object = None) -> None:
        self.parent, self.kind, self.name = parent, kind, name
        self.findings: Findings = parent.findings if parent else Findings()

    def at(self, kind: str, name: object = None) -> "Place":
        return Place(self, kind, name)

    def __str__(self) -> str:
        words = f"{self.kind} {quote(self.name)}" if self.name and isinstance(self.name, str) else self.kind
        return f"{self.parent}, {words}" if self.parent and self.parent.parent else words

    def refuse(self, why: str) -> None:
        self.findings.problems.append(f"{self}: {why}")
        if len(self.findings.problems) >= MAX_PROBLEMS:
            raise SpecError(*self.findings.problems)

    def warn(self, why: str) -> None:
        if len(self.findings.warnings) < MAX_PROBLEMS:
            self.findings.warnings.append(f"{self}: {why}")

    def spend(self, effort: int) -> None:
        self.findings.effort += effort
        if self.findings.effort > MAX_EFFORT:
            raise SpecError(*self.findings.problems, f"{self}: the job has too many templates and patterns")
