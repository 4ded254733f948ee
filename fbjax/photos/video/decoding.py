"""Reading video files with PyAV: upright, in RGB, and with the time of each frame."""

import contextlib
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fbjax.data.image_files import MAX_PIXELS, display_name, reporting_faults
from fbjax.system.errors import DataError, MissingExtraError

_log = logging.getLogger(__name__)
# FFmpeg knows more formats, but a playlist among them would open other files and addresses.
_OPTIONS = {
    "format_whitelist": "mov,matroska,avi,mpegts,mpeg,mpegvideo,asf,flv,ogg,h264,hevc,gif",
    "protocol_whitelist": "none",
}
_HDR = (16, 18)  # The transfer functions PQ and HLG, which phones now record by default.
_SDR = {"dst_color_trc": 1, "dst_color_primaries": 1}  # BT.709.
_LEAST_MISSING = 0.25  # Seconds. A whole file may declare a little more than it holds.


class Frame(NamedTuple):
    """The seconds since the first frame, and uint8 [H, W, 3]."""

    seconds: float
    pixels: np.ndarray


def _import_av() -> Any:
    try:
        import av
    except ImportError:
        raise MissingExtraError("Reading a video", "photos", "av") from None
    return av


@contextlib.contextmanager
def _video_stream(path: Path) -> Iterator[Any]:
    av = _import_av()
    name = display_name(str(path))
    if path.parts and path.parts[0].endswith(":") and not path.exists():
        raise DataError(f"{name} is a URL, and only local files are read. Download it first.")
    # PyAV 18, the last for Python 3.11, refuses tags that are not UTF-8 unless it is told not to.
    lenient = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
    with contextlib.ExitStack() as stack:
        with reporting_faults(name):
            file = stack.enter_context(path.open("rb"))
        try:
            container = av.open(file, "r", options=_OPTIONS, **lenient)
        except (av.FFmpegError, OSError) as error:
            raise DataError(
                f"Cannot read {name}: it is damaged, cut off before its index, or not a known "
                "video type."
            ) from error
        cover = av.stream.Disposition.attached_pic
        streams = stack.enter_context(container).streams
        if not (videos := [x for x in streams.video if not x.disposition & cover]):
            raise DataError(f"{name} has {'sound but ' * bool(streams.audio)}no pictures.")
        if not (decoder := videos[0].codec_context):
            raise DataError(f"Cannot read {name}: its codec is not a known one.")
        if decoder.width * decoder.height > MAX_PIXELS:
            raise DataError(f"{name} has more than {MAX_PIXELS:,} pixels. Scale it down first.")
        decoder.options = {"max_pixels": str(MAX_PIXELS)}  # The size may change on the way.
        yield videos[0]


class _Reading:
    """One pass over a file's pictures, which goes on past damage as a player does.

    Attributes:
      reached: When the last packet so far ends, be it of the sound.
    """

    def __init__(self, stream: Any, path: Path):
        self.stream, self.path, self.damaged, self.reached = stream, path, False, 0.0

    def packets(self) -> Iterator[Any]:
        try:
            for packet in self.stream.container.demux():
                if packet.size and packet.stream.type in ("video", "audio"):
                    stamp = packet.dts if packet.pts is None else packet.pts
                    ends = ((stamp or 0) + (packet.duration or 0)) * packet.time_base
                    self.reached = max(self.reached, float(ends))
                if packet.size and packet.stream.index == self.stream.index:
                    self.damaged |= packet.is_corrupt
                    yield packet
        except (_import_av().FFmpegError, IndexError):  # The last is for a stream that appears.
            self.damaged = True
        except OSError as error:
            name = display_name(str(self.path))
            raise DataError(f"Cannot read {name}: {error.strerror}.") from error

    def _decode(self, packet: Any) -> list[Any]:
        try:
            return self.stream.codec_context.decode(packet)
        except _import_av().FFmpegError:
            self.damaged = True
            return []

    def frames(self) -> Iterator[tuple[float, Any]]:
        """A frame with no time stamp, or one that goes back, follows at the usual interval."""
        before, stream = None, self.stream
        for packet in itertools.chain(self.packets(), [None]):  # None flushes the decoder.
            for frame in self._decode(packet):
                seconds = 0.0 if frame.pts is None else max(_stamp(stream, frame.pts), 0.0)
                if before is not None and seconds <= before:
                    seconds = before + _interval(stream)
                self.damaged |= frame.is_corrupt
                yield (before := seconds), frame

    def fault(self, end: float) -> str:
        """Once all is read, and the pictures `end` there, a message if they were not whole."""
        stream, container = self.stream, self.stream.container
        declared = (container.duration or 0) / 1e6
        if container.format.name == "avi":  # FFmpeg shortens its duration to what is left.
            declared = float(stream.frames * stream.time_base)
        cut_off = declared - max(self.reached, end) >= _LEAST_MISSING
        of, name = f" of {declared:.1f}" * cut_off, display_name(str(self.path))
        message = f"{name} is damaged or cut off. It was read to {end:.1f}{of} seconds."
        return message * (cut_off or self.damaged)


def _interval(stream: Any) -> float:
    return 1 / float(stream.guessed_rate or stream.average_rate or 25)


def _stamp(stream: Any, pts: int) -> float:
    return float((pts - (stream.start_time or 0)) * stream.time_base)


def _upright(frame: Any, stream: Any, reformatter: Any) -> np.ndarray:
    """As a player shows it."""
    width = max(round(frame.width * min(max(stream.sample_aspect_ratio or 1, 0.25), 4)), 1)
    colours = _SDR if frame.color_trc in _HDR else {}
    pixels = reformatter.reformat(frame, width, format="rgb24", threads=1, **colours).to_ndarray()
    if matrix := frame.side_data.get("DISPLAYMATRIX"):
        a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
        if abs(b) > abs(a):
            pixels, a, d = pixels.swapaxes(0, 1), c, b
        pixels = pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
    return pixels


def _end(stream: Any, seconds: float, frame_or_packet: Any) -> float:
    return seconds + (
        float((frame_or_packet.duration or 0) * stream.time_base) or _interval(stream)
    )


class Video:
    """Iterate over it for its frames. Of a damaged file it gives what it can.

    Attributes:
      frames: About how many the file declares, or 0.
      end: When the last frame so far ends.
    """

    def __init__(self, path: Path, faults: list[str] | None = None):
        """Damage is a warning, or a line in `faults`. A file without pictures is an error."""
        self.path, self._faults, self.frames, self.end = path, faults, 0, 0.0

    def __iter__(self) -> Iterator[Frame]:
        name, self.end = display_name(str(self.path)), 0.0
        reformatter = _import_av().video.reformatter.VideoReformatter()
        with _video_stream(self.path) as stream:
            length = (stream.container.duration or 0) / 1e6
            self.frames = stream.frames or round(length / _interval(stream))
            for seconds, frame in (reading := _Reading(stream, self.path)).frames():
                self.end = _end(stream, seconds, frame)
                with reporting_faults(name):
                    pixels = _upright(frame, stream, reformatter)
                yield Frame(seconds, pixels)
            fault = reading.fault(self.end)
        if not self.end:
            raise DataError(f"Cannot read {name}: it is damaged, and none of its frames is whole.")
        if fault and self._faults is None:
            _log.warning("Warning: %s", fault)
        elif fault and self._faults is not None:
            self._faults.append(fault)


def held_seconds(path: Path) -> float:
    """The length of the pictures that the file really holds. It decodes nothing."""
    with _video_stream(path) as stream:
        end = 0.0
        for packet in (reading := _Reading(stream, path)).packets():
            stamp = packet.dts if packet.pts is None else packet.pts
            end = max(end, _end(stream, end if stamp is None else _stamp(stream, stamp), packet))
        if fault := reading.fault(end):
            _log.warning("Warning: %s", fault)
        return end


def frame_at(path: Path, seconds: float) -> np.ndarray:
    """The frame that a player shows at this time. One that damage may have smeared is refused."""
    av = _import_av()
    for seeks in (True, False):  # A file with no index may seek too far, or not at all.
        with _video_stream(path) as stream, contextlib.suppress(av.FFmpegError):
            if seeks:
                pts = round(seconds / stream.time_base) + (stream.start_time or 0)
                stream.container.seek(pts, stream=stream)
            shown, reading = None, _Reading(stream, path)
            for time, frame in reading.frames():
                if time > seconds and (seeks or shown or reading.damaged):
                    break
                reading.damaged &= not frame.key_frame or frame.is_corrupt
                shown = None if reading.damaged else frame
            if shown:
                return _upright(shown, stream, av.video.reformatter.VideoReformatter())
    raise DataError(f"Cannot read {display_name(str(path))}: it is damaged at {seconds} seconds.")
