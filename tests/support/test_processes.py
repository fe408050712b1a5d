from tests.support.processes import free_port


def test_no_port_is_handed_out_twice():
    assert len({free_port() for _ in range(500)}) == 500
