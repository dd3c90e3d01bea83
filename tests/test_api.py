"""What the Python API leaves as it found it."""

import gc

import pytest
from conftest import FIXTURES

import rlckpt


@pytest.mark.parametrize(("usual", "during"), [(700, 200_000), (0, 0), (300_000, 300_000)])
def test_the_garbage_collector_is_put_back(usual, during, request):
    before, seen = gc.get_threshold(), []
    request.addfinalizer(lambda: gc.set_threshold(*before))
    gc.set_threshold(usual)

    def interrupt(done, total):
        seen.append(gc.get_threshold()[0])
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rlckpt.check(FIXTURES / "2.5.1/ppo-filter", to="2.61", advance=interrupt)
    assert seen == [during]
    assert gc.get_threshold() == (usual, *before[1:])
