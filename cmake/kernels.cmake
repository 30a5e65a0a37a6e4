# Instruction-set flags for the CPU kernels.
