"""Published results, run by their own recipes beside ours."""
