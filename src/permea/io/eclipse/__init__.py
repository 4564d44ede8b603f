"""Eclipse decks and GRDECL files."""
