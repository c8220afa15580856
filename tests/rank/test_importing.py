"""The pause of the garbage collector during slow imports."""

import gc

import pytest

from pgsim.rank.importing import collector_paused


@pytest.mark.parametrize("set_up", [gc.enable, gc.disable])
def test_a_failed_import_leaves_the_collector_as_the_job_had_it(request, set_up):
    request.addfinalizer(gc.enable)
    set_up()
    with pytest.raises(ImportError), collector_paused():
        assert not gc.isenabled()
        import no_such_module  # noqa: F401
    assert gc.isenabled() == (set_up is gc.enable)
