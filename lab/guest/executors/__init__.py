"""Executors run kernels from their source on the CPU, and report every access to memory."""
