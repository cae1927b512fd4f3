"""A further run in a lineage: what it keeps of the earlier ones, and how it is held to them."""
