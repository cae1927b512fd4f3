"""The gate as a command of its own."""
