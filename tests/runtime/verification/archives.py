"""Alters the arrays or the manifest of a `.kkp` or `.kkm` file and zips it again with valid checksums."""

import copy
import io
import json
import zipfile
from pathlib import Path

import numpy as np

from kakari.runtime.storage.archive import read_archive

RELEASED = Path(__file__).parents[2] / "kakari" / "released"
EXTREME_INTEGERS = [0, 1, -1, 2, 31, 32, 512, 1 << 14, 1 << 20, 1 << 30, (1 << 31) - 1, -(1 << 31)]
JSON_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    1 << 40,
    0.5,
    float("nan"),
    "",
    "a",
    "a\0b",
    "\ud800",
    [],
    [0],
    [""],
    {},
]


class Archive:
    def __init__(self, data):
        header = json.loads(zipfile.ZipFile(io.BytesIO(data)).read("manifest.json"))
        self.manifest, self.arrays = read_archive("test", header["kind"], header["version"], data)

    def to_bytes(self):
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr("manifest.json", json.dumps(self.manifest))
            for name, array in self.arrays.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, array)
        return stream.getvalue()

    def mutate(self, rng, array_names):
        """Return a copy with one random change to the manifest or to one of `array_names`."""
        mutant = copy.deepcopy(self)
        if rng.random() < 0.25:
            mutate_json(rng, mutant.manifest)
        else:
            name = rng.choice(array_names)
            mutant.arrays[name] = mutate_array(rng, mutant.arrays[name])
        return mutant


def mutate_array(rng, array):
    if array.size == 0 or rng.random() < 0.05:
        return rng.choice([array[: len(array) // 2], array[:0], array.astype(np.int64), array[None]])
    cells = array.reshape(-1)
    nonzero = np.flatnonzero(cells)
    index = rng.choice(nonzero) if len(nonzero) and rng.random() < 0.7 else rng.randrange(len(cells))
    neighbour = cells[max(index - array.shape[-1], 0)] if array.ndim == 2 else rng.choice(cells)
    candidates = [rng.choice(EXTREME_INTEGERS), neighbour, int(cells[index]) + rng.randint(-3, 3)]
    cells[index : index + rng.choice([1] * 9 + [100])] = np.array(rng.choice(candidates)).astype(array.dtype)
    return array


def list_json_slots(node):
    """Yield (container, key) for every value below `node`."""
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from list_json_slots(node[key])


def mutate_json(rng, manifest):
    container, key = rng.choice(list(list_json_slots(manifest)))
    choice = rng.random()
    if choice < 0.2:
        del container[key]
    elif choice < 0.7 and type(container[key]) is int:
        container[key] += rng.randint(-5, 5)
    else:
        container[key] = copy.deepcopy(rng.choice(JSON_VALUES))
