import gc

import pytest

from torchsleuth.probe.collecting import making_lasting_objects


@pytest.mark.parametrize("is_enabled", [True, False])
@pytest.mark.parametrize("is_frozen", [True, False])
def test_the_collector_is_left_as_the_program_set_it(is_enabled, is_frozen):
    (gc.enable if is_enabled else gc.disable)()
    (gc.freeze if is_frozen else gc.unfreeze)()
    try:
        with making_lasting_objects():
            pass
        with pytest.raises(ImportError), making_lasting_objects():
            assert not gc.isenabled()
            raise ImportError
        assert (gc.isenabled(), gc.get_freeze_count() > 0) == (is_enabled, is_frozen)
    finally:
        gc.unfreeze()
        gc.enable()
