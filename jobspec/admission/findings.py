"""Problems and warnings, each with its place in the job."""

from jobspec.errors import SpecError, quote

# Wording a problem costs far more than finding it, so hostile input may not ask for many.
MAX_PROBLEMS = 200


class Place:
    """A block of a job, such as `group "web", task "nginx"`. It is put into words only when needed."""

    __slots__ = ("kind", "name", "parent", "problems", "warnings")

    def __init__(self, parent: "Place | None" = None, kind: str = "job", name: object = None) -> None:
        self.parent, self.kind, self.name = parent, kind, name
        self.problems: list[str] = parent.problems if parent else []
        self.warnings: list[str] = parent.warnings if parent else []

    def at(self, kind: str, name: object = None) -> "Place":
        return Place(self, kind, name)

    def __str__(self) -> str:
        words = f"{self.kind} {quote(self.name)}" if self.name and isinstance(self.name, str) else self.kind
        return f"{self.parent}, {words}" if self.parent and self.parent.parent else words

    def refuse(self, why: str) -> None:
        self.problems.append(f"{self}: {why}")
        if len(self.problems) >= MAX_PROBLEMS:
            raise SpecError(*self.problems)

    def warn(self, why: str) -> None:
        if len(self.warnings) < MAX_PROBLEMS:
            self.warnings.append(f"{self}: {why}")
