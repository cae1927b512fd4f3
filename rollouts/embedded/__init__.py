"""The engine that samples in this process, on a CPU or a GPU."""
