from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401
from threadpoolctl import threadpool_info

from napari_mmlbp.core.errors import InputError
from napari_mmlbp.core.jobs import single_threaded_algebra
from napari_mmlbp.core.threads import thread_count


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_the_limit_holds_and_is_lifted_whichever_thread_sets_or_lifts_it():
    usual = blas_threads()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        for first, last in (one, other), (other, one), (other, other):
            limit = single_threaded_algebra()
            first.submit(limit.__enter__).result()
            assert blas_threads() <= {1}
            last.submit(limit.__exit__, None, None, None).result()
            assert blas_threads() == usual


def test_a_thread_count_that_is_no_number_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("MMLBP_THREADS", " 3")
    assert thread_count() == 3
    monkeypatch.setenv("MMLBP_THREADS", "all")
    with pytest.raises(InputError, match="MMLBP_THREADS"):
        thread_count()
