import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from napari_mmlbp.io.lazy import BlockCache


def block():
    return np.zeros(10, np.uint8)


def test_threads_that_want_one_block_load_it_once():
    cache, loads, together = BlockCache(), [], threading.Barrier(8)

    def load():
        loads.append(1)
        time.sleep(0.05)
        return block()

    def want(_):
        together.wait()
        return cache.get("a", load, 100)

    with ThreadPoolExecutor(8) as pool:
        blocks = list(pool.map(want, range(8)))
    assert len(loads) == 1 and all(each is blocks[0] for each in blocks)


def test_the_least_recently_used_go_first_and_the_newest_always_stays():
    cache = BlockCache()
    for key in "abac":
        cache.get(key, block, 20)
    assert [key for key in "abc" if cache.peek(key) is not None] == ["a", "c"]
    cache.get("d", block, 1)
    assert [key for key in "abcd" if cache.peek(key) is not None] == ["d"]


def test_a_failed_load_is_tried_again():
    cache = BlockCache()
    with pytest.raises(ZeroDivisionError):
        cache.get("a", lambda: 1 / 0, 100)
    assert cache.get("a", block, 100).size == 10
