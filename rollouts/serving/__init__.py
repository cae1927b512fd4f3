"""A policy behind OpenAI's chat interface."""
