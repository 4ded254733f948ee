"""Guessing the versions of a photo: mirrored, resized, saved again, cropped a little, or a burst.

Each thumbnail is compared only with its few nearest in a k-d tree, so the time does not grow with
the square of their number.
"""

import numpy as np
import scipy  # It loads each part when that is first used, which a prediction never does.

from fbjax.data.padding import in_batches
from fbjax.data.perceptual_hash import SIDE
from fbjax.photos.datasets.alignment import align, match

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


def _pairs(thumbnails: np.ndarray) -> np.ndarray:
    """[2, n], the positions of near-copies. Some of many may be missed."""
    scenes, found = _common_scenes(thumbnails), [np.zeros((2, 0), int)]
    frames, subjects = _subjects(thumbnails, scenes) if len(scenes) else (None, None)
    for shown in (thumbnails, thumbnails[:, :, ::-1]):
        pairs = _nearest(_shapes(shown), _shapes(thumbnails), _RADIUS)
        # A crop moves a fixed camera's frame further than another subject does, so it would be lost
        # among the other frames. Those are searched again, by what they add to their scene.
        if frames is not None and subjects is not None:
            own, theirs = (frames, subjects) if shown is thumbnails else _subjects(shown, scenes)
            left, right = _nearest(theirs, subjects, 1e5)
            pairs = np.concatenate([pairs, [own[left], frames[right]]], 1)
        pairs = np.sort(pairs[:, pairs[0] != pairs[1]], 0)
        for part in in_batches(np.unique(pairs.T, axis=0), _BATCH):
            found.append(part[match(shown[part[:, 0]], thumbnails[part[:, 1]])].T)
    return np.concatenate(found, 1)


def group_copies(thumbnails: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each image, the position of its first version. Images of one key are versions too."""
    _, first, index = np.unique(keys, return_index=True, return_inverse=True)
    groups, count, searched = first[index], len(keys), np.sort(first)
    # A long burst fills its members' few nearest with each other, so it may come out in pieces.
    while (pairs := searched[_pairs(thumbnails[searched])]).size:
        links = scipy.sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (count, count))
        _, joined = scipy.sparse.csgraph.connected_components(links, directed=False)
        groups = np.unique(joined, return_index=True)[1][joined][groups]
        searched = np.unique(groups[pairs])
    return groups
