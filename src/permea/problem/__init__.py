"""What a solve is asked: domain, permeability, sources and boundaries."""
