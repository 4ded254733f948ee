"""Finding the versions of one photo: mirrored, resized, saved again, cropped a little, or a burst.

Each thumbnail is compared only with its few nearest in a k-d tree, so the time does not grow with
the square of their number.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import scipy  # It loads each part when that is first used, which a prediction never does.

from fbjax.data.clips import file_of
from fbjax.data.padding import in_batches
from fbjax.data.thumbnails import SIDE, align, match
from fbjax.data.video import is_video

_FREQUENCIES, _NEIGHBOURS, _RADIUS = 5, 4, 0.5
_SCENE_SAMPLE, _BATCH = 512, 64


def _low_frequencies(grey: np.ndarray) -> np.ndarray:
    waves = np.cos(np.pi / SIDE * np.outer(range(_FREQUENCIES), np.arange(SIDE) + 0.5), dtype="f")
    return (waves @ grey @ waves.T).reshape(len(grey), _FREQUENCIES**2)[:, 1:]


def _shapes(thumbnails: np.ndarray) -> np.ndarray:
    """At unit length, so that exposure does not change them. A small move changes them little."""
    shapes = _low_frequencies(thumbnails.mean(-1, np.float32))
    return shapes / (np.linalg.norm(shapes, axis=1, keepdims=True) + 1)


def _nearest(queries: np.ndarray, known: np.ndarray, radius: float) -> np.ndarray:
    _, nearest = scipy.spatial.KDTree(known).query(queries, _NEIGHBOURS, 1, 2, radius)
    return np.array([np.nonzero(near := nearest < len(known))[0], nearest[near]])


def _common_scenes(thumbnails: np.ndarray) -> np.ndarray:
    """A frame of each scene that several of a sample of the thumbnails share."""
    sample = thumbnails[np.random.RandomState(0).permutation(len(thumbnails))[:_SCENE_SAMPLE]]
    distances, scenes = scipy.spatial.distance.cdist(*[_shapes(sample)] * 2), list[int]()
    for index in np.flatnonzero((distances < _RADIUS / 2).sum(1) > _NEIGHBOURS).tolist():
        if (distances[index, scenes] > _RADIUS).all():
            scenes.append(index)
    return sample[scenes]


def _subjects(thumbnails: np.ndarray, scenes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the frames of these scenes, and how each differs from its scene."""
    distances, scene = scipy.spatial.KDTree(_shapes(scenes)).query(_shapes(thumbnails))
    frames, grey = np.flatnonzero(distances < _RADIUS), [np.zeros((0, SIDE, SIDE), np.float32)]
    for part in in_batches(frames, _BATCH):
        grey.append(align(scenes[scene[part]], thumbnails[part]).error.mean(1))
    return frames, np.column_stack([_low_frequencies(np.concatenate(grey)), 1e6 * scene[frames]])


def _pairs(queries: np.ndarray, known: np.ndarray) -> np.ndarray:
    """[2, n], the positions of queries and of near-copies of them. Some of many may be missed."""
    scenes, found = _common_scenes(known), [np.zeros((2, 0), int)]
    frames, subjects = _subjects(known, scenes) if len(scenes) else (None, None)
    for shown in (queries, queries[:, :, ::-1]):
        pairs = _nearest(_shapes(shown), _shapes(known), _RADIUS)
        # A crop moves a fixed camera's frame further than another subject does, so it would be lost
        # among the other frames. Those are searched again, by what they add to their scene.
        if frames is not None and subjects is not None:
            own, theirs = (frames, subjects) if shown is known else _subjects(shown, scenes)
            left, right = _nearest(theirs, subjects, 1e5)
            pairs = np.concatenate([pairs, [own[left], frames[right]]], 1)
        if queries is known:
            pairs = np.sort(pairs[:, pairs[0] != pairs[1]], 0)
        for part in in_batches(np.unique(pairs.T, axis=0), _BATCH):
            found.append(part[match(shown[part[:, 0]], known[part[:, 1]])].T)
    return np.concatenate(found, 1)


def has_copy(queries: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether each of some thumbnails is a near-copy of a known one."""
    return np.isin(np.arange(len(queries)), _pairs(queries, known)[0] if len(known) else [])


def group_copies(thumbnails: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each image, the position of its first version. Images of one key are versions too."""
    _, first, index = np.unique(keys, return_index=True, return_inverse=True)
    groups, count, searched = first[index], len(keys), np.sort(first)
    # A long burst fills its members' few nearest with each other, so it may come out in pieces.
    while (pairs := searched[_pairs(*[thumbnails[searched]] * 2)]).size:
        links = scipy.sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count))
        _, joined = scipy.sparse.csgraph.connected_components(links, directed=False)
        groups = np.unique(joined, return_index=True)[1][joined][groups]
        searched = np.unique(groups[pairs])
    return groups


def group_versions(thumbnails: np.ndarray, keys: np.ndarray, files: Iterable[Any]) -> np.ndarray:
    """`group_copies`, which also joins a video's frames, and a Live Photo's video to its photo.

    Of a video, only the first frame is compared, or an empty one would join all a camera's clips.
    """
    paths = [file_of(Path(file or "-")) for file in files]
    stills = {x.with_suffix(""): i for i, x in enumerate(paths) if not is_video(x)}
    leads, first = np.arange(len(paths)), dict[Path, int]()
    for position, path in enumerate(paths):
        if is_video(path):
            still = stills.get(path.with_suffix("")) if path.suffix.lower() == ".mov" else None
            leads[position] = first.setdefault(path, position if still is None else still)
    compared, index = np.unique(leads, return_inverse=True)
    return compared[group_copies(thumbnails[compared], keys[compared])][index]
