"""Zhang and Al Kobaisi, Energies 15(18):6823, 2022: its tables and figures, beside ours."""
