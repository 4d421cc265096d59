from hypothesis import given
from hypothesis import strategies as st

from trinity_ops.stages.serve.queue_gauge import useful_depth, waiting_requests


def test_only_the_queues_own_gauge_is_read_and_a_missing_one_is_unknown():
    others = '# HELP vllm:num_requests_waiting Number\nvllm:num_requests_waiting_by_reason{reason="capacity"} 7.0\n'
    assert waiting_requests(others + 'vllm:num_requests_waiting{engine="0",model_name="a b"} 12.0\n') == 12
    assert waiting_requests(others) is None


@given(st.integers(1, 1000), st.integers(0, 256))
def test_from_any_depth_it_soon_settles_a_little_above_the_servers_capacity(capacity, depth):
    for _ in range(10):
        depth = useful_depth(depth, max(0, depth - capacity))
    assert capacity < depth <= capacity + max(8, capacity / 4 + 1)
