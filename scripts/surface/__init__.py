"""The public surface, which packaging/surface.txt lists: what users may rely on for good."""

# What each entry is, such as "flag run --top", and what must stay true of it.
Entries = dict[str, str]
