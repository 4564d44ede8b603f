"""One-dimensional laboratory experiments: columns, core floods and unsaturated soil."""
