"""A run's history as TensorBoard events."""

import struct
from pathlib import Path
from typing import Any

from fbjax.storage import writing


def write_events(folder: Path, rows: list[dict[str, Any]], *, append: bool) -> None:
    """Writes each row's numbers as scalars, and each list as one scalar for each iteration.

    A resumed run writes its whole history anew, so no step that it repeats shows twice.
    """
    # Imported late, because it imports PyTorch wherever that is installed.
    from tensorboardX.proto import event_pb2, summary_pb2
    from tensorboardX.record_writer import masked_crc32c

    path = folder / "events.out.tfevents.0.fbjax"
    events = [] if append else [event_pb2.Event(file_version="brain.Event:2")]
    for row in rows:
        scalars: dict[str, float] = {}
        for name, value in row.items():
            if isinstance(value, list):
                scalars |= {f"{name}/{t}": item for t, item in enumerate(value, 1)}
            elif isinstance(value, float):
                scalars[name] = value
        values = [summary_pb2.Summary.Value(tag=k, simple_value=v) for k, v in scalars.items()]
        summary = summary_pb2.Summary(value=values)
        events.append(event_pb2.Event(step=row["step"], wall_time=row["seconds"], summary=summary))

    # SummaryWriter writes from a thread, which would swallow the error of a full disk.
    with writing(path):
        folder.mkdir(exist_ok=True)
        with path.open("ab" if append else "wb") as file:
            for event in events:
                body = event.SerializeToString()
                for part in (struct.pack("<Q", len(body)), body):
                    file.write(part + struct.pack("<I", masked_crc32c(part)))
