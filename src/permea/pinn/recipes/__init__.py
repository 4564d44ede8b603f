"""The published training recipes (Zhang and Al Kobaisi, 2022), as presets of parts that can be swapped."""
