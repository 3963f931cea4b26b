"""A command line and its environment, as they are edited to lead to the proxy."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Invocation:
    command: list[str]
    environ: dict[str, str] = field(repr=False)
    folder: Path
    scratch: Path
    """A private folder that lasts as long as the run."""
    start: int = 1
    """Where the agent's own arguments begin: later than 1 after a launcher such as `npx`."""
    notices: list[str] = field(default_factory=list)
    bypasses: list[str] = field(default_factory=list)
    """Each known reason why its model calls will not reach the proxy."""
    upstream_environ: dict[str, str] = field(init=False, repr=False)
    """The variables under which the agent would have reached its provider."""

    def __post_init__(self) -> None:
        self.upstream_environ = dict(self.environ)

    @property
    def home(self) -> Path:
        return Path(self.environ.get("HOME") or Path.home())

    def find_options(self, *names: str) -> list[tuple[slice, str]]:
        """Return the place in the command and the value of each use of an option."""
        found, words = [], self.command
        for index in range(self.start, len(words)):
            word = words[index]
            if word == "--":
                break
            for name in names:
                if word == name and index + 1 < len(words):
                    found.append((slice(index, index + 2), words[index + 1]))
                elif word.startswith(f"{name}=") or (len(name) == 2 and word.startswith(name)):
                    found.append((slice(index, index + 1), word[len(name) :].removeprefix("=")))
        return found

    def insert(self, *words: str, at: int | None = None) -> None:
        """Add arguments, by default before the agent's own."""
        index = self.start if at is None else at
        self.command[index:index] = words
