import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kakari.locking import lock_directory
from kakari.runtime.errors import KakariError


def test_concurrent_updates_are_serialized_and_no_lock_file_remains(tmp_path):
    counter_path = tmp_path / "counter"
    counter_path.write_text("0")

    def increment_counter(_):
        with lock_directory(tmp_path):
            count = int(counter_path.read_text())
            time.sleep(0.001)
            counter_path.write_text(str(count + 1))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(increment_counter, range(120)))
    assert counter_path.read_text() == "120"
    assert list(tmp_path.iterdir()) == [counter_path]


def test_lock_timeout_names_directory(tmp_path):
    with (
        lock_directory(tmp_path / "output"),
        pytest.raises(KakariError, match="output: another Kakari process"),
        lock_directory(tmp_path / "output", timeout_seconds=0),
    ):
        pass
