import pytest

pytest.register_assert_rewrite("support")


def pytest_itemcollected(item):
    # Ordinary machines lack fabric handles. The tests of the warning catch it for themselves.
    item.add_marker(pytest.mark.filterwarnings("ignore::symm.FallbackWarning"))
