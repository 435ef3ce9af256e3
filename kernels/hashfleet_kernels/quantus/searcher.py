"""One form of the kernel on one device."""

import numpy as np

from hashfleet_kernels.algorithm import Algorithm
from hashfleet_kernels.backends.base import ComputeDevice
from hashfleet_kernels.quantus.forms import Form
from hashfleet_kernels.quantus.nonce_line import nonce_at
from hashfleet_kernels.quantus.reference import PREFIX_BYTES
from hashfleet_kernels.quantus.schedule import line_argument
from hashfleet_kernels.search.scanning import KernelCall, Scan, ScanningSearcher
from hashfleet_kernels.work import Work


class QuantusSearcher(ScanningSearcher):
    def __init__(
        self, algorithm: Algorithm, device: ComputeDevice, form: Form, *, profile: bool = False
    ) -> None:
        program = device.compile(form.source())
        self._kernel = program.kernel("search", dynamic_shared_bytes=form.dynamic_shared_bytes)
        super().__init__(algorithm, device, profile=profile, program=program)
        self._form = form
        self._compute_units = device.info.compute_units
        self.granularity = form.hashes_per_group * self._compute_units
        group_size = {} if form.stays_resident else {"group_size": form.group_size}
        self.knobs = {**group_size, "tensor_cores": int(form.tensor_cores)}
        tables = form.tables()
        self._tables = device.allocate(tables.nbytes)
        self.queue.write(self._tables, tables)
        self.queue.mark().wait()

    def kernel_call(self, scan: Scan) -> KernelCall:
        line = line_argument(scan.work.header_for(scan.extranonce)[:PREFIX_BYTES])
        span = np.uint32(scan.first_nonce), np.uint32(scan.nonces)
        groups = -(-scan.nonces // self._form.hashes_per_group)
        if self._form.stays_resident:
            groups = min(groups, self._compute_units)
        arguments = line, *span, np.uint64(scan.target_top), self._tables
        return KernelCall(self._kernel, groups, self._form.group_size, arguments)

    def nonce_bytes(self, work: Work, nonce: int) -> bytes:
        return nonce_at(nonce)

    def close(self) -> None:
        try:
            super().close()
        finally:
            self._tables.release()
