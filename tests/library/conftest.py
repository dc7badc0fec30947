import pytest

pytest.register_assert_rewrite("support")


def pytest_configure(config):
    config.addinivalue_line("markers", "xdist_group: tests that share ranks, for `-n N --dist loadgroup`")


def pytest_itemcollected(item):
    # Ordinary machines lack fabric handles. The tests of the warning catch it for themselves.
    item.add_marker(pytest.mark.filterwarnings("ignore::symm.FallbackWarning"))
