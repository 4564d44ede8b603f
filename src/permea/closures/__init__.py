"""Learning closures: free-form laws, formula discovery and uncertainty."""
