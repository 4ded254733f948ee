"""Reading video files with PyAV: upright, in RGB, and with the time of each frame."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fbjax.data.image_files import MAX_PIXELS, VIDEO_SUFFIXES, display_name, reporting_faults
from fbjax.errors import DataError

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


def is_video(path: Path) -> bool:
    """Whether a file is named as a video."""
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()


def _import_av() -> Any:
    try:
        import av
    except ImportError:  # An export may run without it.
        raise DataError("To read a video file, pip install av. Or pass its frames.") from None
    return av


@contextlib.contextmanager
def _video_stream(path: Path) -> Iterator[Any]:
    av = _import_av()
    name = display_name(str(path))
    if path.parts and path.parts[0].endswith(":") and not path.exists():
        raise DataError(f"{name} is a URL, and only local files are read. Download it first.")
    with contextlib.ExitStack() as stack:
        with reporting_faults(name):
            file = stack.enter_context(path.open("rb"))
        try:
            container = av.open(file, "r", options=_OPTIONS, metadata_errors="replace")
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


def _packets(stream: Any, damage: set[str]) -> Iterator[Any]:
    import av

    try:
        yield from (packet for packet in stream.container.demux(stream) if packet.size)
    except (av.FFmpegError, OSError, IndexError) as error:  # The last is for a stream that appears.
        damage.add(type(error).__name__)


def _decoded(stream: Any, damage: set[str]) -> Iterator[Any]:
    """It goes on past a damaged packet, as a player does."""
    import av

    def decode(packet: Any) -> list[Any]:
        try:
            frames = stream.codec_context.decode(packet)
        except av.FFmpegError as error:
            damage.add(type(error).__name__)
            return []
        damage.update("corrupt" for frame in frames if frame.is_corrupt)
        return frames

    for packet in _packets(stream, damage):
        yield from decode(packet)
    yield from decode(None)  # The frames that the decoder has held back.


def _interval(stream: Any) -> float:
    return 1 / float(stream.guessed_rate or stream.average_rate or 25)


def _stamp(stream: Any, pts: int) -> float:
    return float((pts - (stream.start_time or 0)) * stream.time_base)


def _timed(stream: Any, damage: set[str]) -> Iterator[tuple[float, Any]]:
    """A frame with no time stamp, or one that goes back, follows at the usual interval."""
    before = None
    for frame in _decoded(stream, damage):
        seconds = 0.0 if frame.pts is None else max(_stamp(stream, frame.pts), 0.0)
        if before is not None and seconds <= before:
            seconds = before + _interval(stream)
        yield (before := seconds), frame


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


def _declared_seconds(stream: Any) -> float:
    """0 if the file does not say. That of the whole file would count a longer sound track."""
    if stream.container.format.name == "avi":  # FFmpeg would shorten this one to what is left.
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    with contextlib.suppress(ValueError):
        hours, minutes, seconds = map(float, stream.metadata.get("DURATION", "").split(":"))
        return 3600 * hours + 60 * minutes + seconds + _stamp(stream, 0)
    return 0.0


def _end(stream: Any, seconds: float, frame_or_packet: Any) -> float:
    return seconds + (
        float((frame_or_packet.duration or 0) * stream.time_base) or _interval(stream)
    )


def _damage_message(path: Path, end: float, length: float) -> str:
    of = f" of {length:.1f}" * (length - end >= _LEAST_MISSING)
    return f"{display_name(str(path))} is damaged or cut off. It was read to {end:.1f}{of} seconds."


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
        name, damage = display_name(str(self.path)), set[str]()
        reformatter = _import_av().video.reformatter.VideoReformatter()
        with _video_stream(self.path) as stream:
            length, self.end, count = _declared_seconds(stream), 0.0, 0
            self.frames = stream.frames or round(length / _interval(stream))
            for seconds, frame in _timed(stream, damage):
                self.end, count = _end(stream, seconds, frame), count + 1
                with reporting_faults(name):
                    pixels = _upright(frame, stream, reformatter)
                yield Frame(seconds, pixels)
            is_whole = 0 < stream.frames <= count or length - self.end < _LEAST_MISSING
        if not count:
            raise DataError(f"Cannot read {name}: it is damaged, and none of its frames is whole.")
        if damage or not is_whole:
            message = _damage_message(self.path, self.end, length)
            if self._faults is None:
                _log.warning("Warning: %s", message)
            else:
                self._faults.append(message)


def held_seconds(path: Path) -> float:
    """The length of what the file really holds. It decodes nothing."""
    with _video_stream(path) as stream:
        end, count = 0.0, 0
        for packet in _packets(stream, set()):
            stamp = packet.dts if packet.pts is None else packet.pts
            start = end if stamp is None else _stamp(stream, stamp)
            end, count = max(end, _end(stream, start, packet)), count + 1
        length = _declared_seconds(stream)
        if not 0 < stream.frames <= count and length - end >= _LEAST_MISSING:
            _log.warning("Warning: %s", _damage_message(path, end, length))
        return end


def frame_at(path: Path, seconds: float) -> np.ndarray:
    """The frame that a player shows at this time."""
    import av

    for seeks in (True, False):  # A file with no index may seek too far, or not at all.
        with _video_stream(path) as stream, contextlib.suppress(av.FFmpegError):
            if seeks:
                pts = round(seconds / stream.time_base) + (stream.start_time or 0)
                stream.container.seek(pts, stream=stream)
            shown = None
            for time, frame in _timed(stream, set()):
                if time > seconds and (seeks or shown):
                    break
                shown = frame
            if shown:
                return _upright(shown, stream, av.video.reformatter.VideoReformatter())
    raise DataError(f"Cannot read {display_name(str(path))}: it is damaged.")
