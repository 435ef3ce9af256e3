from hashfleet_kernels.algorithm import Algorithm

ALGORITHMS: tuple[Algorithm, ...] = ()
