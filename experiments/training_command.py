"""What the training commands share."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from experiments import hosts
from experiments.command import CONFIGS, Command, T
from fbjax.errors import require
from fbjax.networks.architecture import warn_of_ignored
from fbjax.paths import local_path
from fbjax.report.saved_run import SavedRun
from fbjax.tasks import report_section
from fbjax.training.run_folder import is_format_1
from fbjax.training.sharding import is_primary
from fbjax.training.supervised import SupervisedSettings


class TrainingCommand(Command):
    """A command with presets, a run folder, and the means to span several hosts.

    Attributes:
      default_preset: Applies first, unless a preset or a flagfile gives `defining_flag`.
      positional: The flag that may be given without its name, if there is one.
      given: The flags that the user gave, and not a packaged preset.
    """

    def __init__(
        self, usage: str | None, presets: tuple[str, ...], default_preset: str, defining_flag: str
    ):
        super().__init__(usage, presets)
        self.default_preset, self._defining_flag = default_preset, defining_flag
        self.positional = ""
        self.given: set[str] = set()
        self._format_1 = False
        self.flag("workdir", str, "", "The run's folder. The same command again resumes it.")
        self.flag("coordinator", str, "", "For several hosts: host 0's ADDRESS:PORT, or 'auto'.")
        self.flag("hosts", int, None, "How many hosts there are.")
        self.flag("host", int, None, "This host's number, from 0.")
        self._detail |= {"coordinator", "hosts", "host"}

    def data_flags(self, source: str) -> None:
        """Defines the flags of a command that reads images."""
        self.flag("source", str, "", source)
        self.flag("data_dir", str, "", "The cache; by default ~/tensorflow_datasets.")

    def _default_for(self, arguments: Sequence[str]) -> str:
        return self.default_preset

    def _preset_file(self, path: Path) -> Path:
        released = CONFIGS / "format_1" / path.name
        return released if self._format_1 and released.exists() else path

    def parse(self, arguments: Sequence[str]) -> list[str]:
        from_files = Counter(self.expand(arguments)) - Counter(arguments)
        described = any(flag.startswith(f"--{self._defining_flag}=") for flag in from_files)
        named = any(flag.startswith("--preset") for flag in arguments)
        default = [] if described or named else [f"--preset={self._default_for(arguments)}"]
        extra = super().parse([*default, *arguments])
        if self.positional and not (self.values[self.positional].value or self.values.dataset):
            require(extra, "Name the folder of your photos. See --help.")
            self.values[self.positional].value = extra.pop(0)
        require(not extra, f"Unexpected argument {extra[:1]}. Flags are written --name=value.")
        require(self.values.workdir, "Give --workdir, a folder for the run.")
        self.values["workdir"].value = str(local_path(self.values.workdir))
        own = self.expand(arguments, packaged=False)
        self.given = {flag.lstrip("-").partition("=")[0].removeprefix("no") for flag in own}
        return extra

    def settings(self, cls: type[T]) -> T:
        """Leaves out what a preset sets for another family, so only the user's flags warn."""
        if issubclass(cls, SupervisedSettings) and (network := self.values.network) in cls.FAMILIES:
            for name in cls.ignored_by(network):
                flag = self.values[name]
                if name not in self.given:
                    flag.value = flag.default
                elif flag.value == flag.default:  # Training warns of any other value.
                    warn_of_ignored([name], network)
        return super().settings(cls)

    @property
    def workdir(self) -> Path:
        """The run's folder."""
        return Path(self.values.workdir)

    def join_hosts(self) -> None:
        """Connects to the other hosts, if there are any. It must precede every use of JAX."""
        hosts.join(self.values.coordinator, self.values.hosts, self.values.host)

    def keep_released_presets(self, arguments: Sequence[str]) -> None:
        """If the first release began the run, parses again with its presets. Every host must."""
        if is_format_1(self.workdir):
            self._format_1 = True
            self.parse(arguments)

    def show_tables(self, run: SavedRun) -> None:
        """Prints a run's main figures."""
        print(report_section(run.results["task"]).summary(run).text())

    def show_results(self) -> None:
        """Prints the run's main figures, and where its report is."""
        if is_primary():
            self.show_tables(SavedRun.read(self.workdir))
            print(f"Report: {os.path.abspath(self.workdir / 'report.html')}")
