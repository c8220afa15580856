"""The wheel's distributed_test.py holds its tests in a base class, which has to be given ranks."""

import torch
from torch.testing._internal.distributed import distributed_test


class TestNccl(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    def setUp(self) -> None:
        super().setUp()
        self._spawn_processes()


torch.backends.cuda.matmul.allow_tf32 = False
