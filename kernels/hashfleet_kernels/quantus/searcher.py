"""One form of the kernel on one device."""

import numpy as np

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import ComputeDevice
from hashfleet_kernels.quantus.forms import Form
from hashfleet_kernels.quantus.nonce_line import nonce_at
from hashfleet_kernels.quantus.reference import PREFIX_BYTES
from hashfleet_kernels.quantus.schedule import line_argument
from hashfleet_kernels.quantus.tensor_tables import tensor_tables
from hashfleet_kernels.search.scanning import KernelCall, Scan, ScanningSearcher
from hashfleet_kernels.work import Work


class QuantusSearcher(ScanningSearcher):
    def __init__(
        self, algorithm: Algorithm, device: ComputeDevice, form: Form, *, profile: bool = False
    ) -> None:
        self._kernel = device.compile(form.source()).kernel("search")
        super().__init__(algorithm, device, profile=profile)
        self._form = form
        self.knobs = {"group_size": form.group_size, "tensor_cores": int(form.tensor_cores)}
        self.granularity = form.hashes_per_group * device.info.compute_units
        # The scalar form takes the same arguments, and reads no table.
        tables = tensor_tables().matrices if form.tensor_cores else np.zeros(4, np.uint8)
        self._tables = device.allocate(tables.nbytes)
        self.queue.write(self._tables, tables)
        self.queue.mark().wait()

    def kernel_call(self, scan: Scan) -> KernelCall:
        line = line_argument(scan.work.header_for(scan.extranonce)[:PREFIX_BYTES])
        span = np.uint32(scan.first_nonce), np.uint32(scan.nonces)
        groups = -(-scan.nonces // self._form.hashes_per_group)
        arguments = line, *span, np.uint64(scan.target_top), self._tables
        return KernelCall(self._kernel, groups, self._form.group_size, arguments)

    def nonce_bytes(self, work: Work, nonce: int) -> bytes:
        return nonce_at(nonce)

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._tables.release()
