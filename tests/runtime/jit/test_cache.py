"""The kernel cache, and each private numba API that Kakari relies on."""

import importlib.util
import random
import sys

import numba
import numpy as np
import pytest

from kakari.runtime.jit import cache
from kakari.runtime.jit.indirect_calls import get_kernel_address

SOURCE = """
import numpy as np
from kakari.runtime.jit.indirect_calls import call_indirect
from kakari.runtime.jit.decorators import allocating_kernel, kernel

@kernel
def increment(value):
    return value + 1

@kernel
def store(array, value):
    array[0] = value

@kernel
def store_indirectly(address, array, value):
    call_indirect(address, (array, value))

def allocate(size):
    return np.empty(size)
"""


@pytest.fixture
def import_kernels(tmp_path, monkeypatch):
    """Return a function that imports SOURCE anew, as a new process would, with a cache of its own."""
    monkeypatch.setenv("KAKARI_CACHE", str(tmp_path / "cache"))
    (path := tmp_path / "sample_kernels.py").write_text(SOURCE)

    def import_module():
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, path.stem, module)
        spec.loader.exec_module(module)
        return module

    return import_module


@pytest.fixture
def count_compilations(import_kernels, monkeypatch):
    def count():
        notifications = []
        monkeypatch.setattr(cache, "on_compile", [lambda: notifications.append(True)])
        kernel = import_kernels().increment
        assert kernel(1) == 2
        assert kernel.stats.cache_misses.total() == len(notifications)
        return len(notifications)

    return count


def flip_bit(data):
    damaged = bytearray(data)
    damaged[random.Random(0).randrange(len(data))] ^= 4
    return damaged


def test_kernel_is_cached_under_its_fingerprint(count_compilations, tmp_path):
    """Covers Dispatcher._cache, _CacheLocator, _locator_classes, _impl_class and _load_overload."""
    assert [count_compilations(), count_compilations()] == [1, 0]
    [directory] = (tmp_path / "cache" / "kernels").iterdir()
    assert directory.name.startswith(numba.__version__)
    assert sorted(path.suffix for path in directory.iterdir()) == [".nbc", ".nbi"]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: bytes(len(data)), flip_bit],
    ids=["emptied", "truncated", "zeroed", "bit flipped"],
)
def test_damaged_file_is_rebuilt(count_compilations, tmp_path, capfd, suffix, damage):
    """Covers _cache_file and the methods of IndexDataCacheFile."""
    count_compilations()
    [path] = (tmp_path / "cache").rglob(f"*.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert [count_compilations(), count_compilations()] == [1, 0]
    assert capfd.readouterr() == ("", "")


def test_unwritable_cache_is_ignored(count_compilations, tmp_path):
    (tmp_path / "cache").write_text("a file in place of the directory")
    assert [count_compilations(), count_compilations()] == [1, 1]


def test_kernel_cannot_allocate_unless_declared_allocating(import_kernels):
    """Covers the _nrt option, and rtsys.initialize before a cached kernel allocates."""
    for _ in range(2):
        module = import_kernels()
        assert len(module.allocating_kernel(module.allocate)(3)) == 3
    with pytest.raises(numba.core.errors.NumbaError, match="Only accept returning of array"):
        numba.njit(_nrt=module.increment.targetoptions["_nrt"])(module.allocate)(3)


def test_cached_kernel_can_be_called_by_address(import_kernels):
    """Covers fndesc.llvm_func_name, get_pointer_to_function and call_conv."""
    array = np.zeros(1, np.int64)
    for value in (7, 8):
        module = import_kernels()
        module.store_indirectly(get_kernel_address(module.store, array, value), array, value)
        assert array[0] == value
