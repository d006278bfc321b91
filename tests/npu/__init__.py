"""Runs the device libraries that we ship on the executor. scripts/check-npu is the command."""
