import pytest
import torch


@pytest.fixture(autouse=True)
def two_threads():
    """Run the kernels on several threads, although the rest of the suite uses one."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(thread_count)
