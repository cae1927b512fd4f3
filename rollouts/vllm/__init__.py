"""Generation on vLLM servers: ones that we start, or the user's own."""
