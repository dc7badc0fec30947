"""Triton compiles its helper module, links it to libcuda and imports it."""

import importlib

importlib.import_module("triton.backends.nvidia.driver").CudaUtils()
