"""Runs one googletest in an interpreter that has torch_npu: TEST TEST_LIBRARY STAND_IN..."""

import ctypes
import importlib
import sys

test, library, *stand_ins = sys.argv[1:]
for stand_in in stand_ins:
    ctypes.CDLL(stand_in, ctypes.RTLD_GLOBAL)
importlib.import_module("torch_npu").npu.set_device(0)
sys.exit(ctypes.CDLL(library).pgsim_run_test(test.encode()))
