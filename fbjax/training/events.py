"""A run's history as TensorBoard events."""

import contextlib
from pathlib import Path
from typing import Any

from fbjax.storage.files import writing


class EventFile:
    """Begins with the history so far, so that no step that a resumed run repeats shows twice."""

    def __init__(self, folder: Path, history: list[dict[str, Any]]):
        # Imported late, because it imports PyTorch wherever that is installed.
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import RecordWriter

        self._path, self._event = folder.absolute() / "events.out.tfevents.0.fbjax", Event
        with writing(self._path):
            folder.mkdir(exist_ok=True)
            # SummaryWriter writes from a thread, which would swallow the error of a full disk.
            self._records = RecordWriter(str(self._path))
            self._records.write(Event(file_version="brain.Event:2").SerializeToString())
        self.write(history)

    def write(self, rows: list[dict[str, Any]]) -> None:
        """Writes each row's numbers as scalars, and each list as one scalar for each iteration."""
        with writing(self._path):
            for row in rows:
                event = self._event(step=row["step"], wall_time=row["seconds"])
                for name, value in row.items():
                    if isinstance(value, list):
                        for t, item in enumerate(value, 1):
                            event.summary.value.add(tag=f"{name}/{t}", simple_value=item)
                    elif isinstance(value, float):
                        event.summary.value.add(tag=name, simple_value=value)
                self._records.write(event.SerializeToString())
            self._records.flush()

    def close(self) -> None:
        """Closes the file."""
        with contextlib.suppress(OSError):  # `write` has reported it.
            self._records.close()
