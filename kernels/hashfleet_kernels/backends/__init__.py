"""CUDA and OpenCL behind one interface, each loaded only when it is asked for."""
