from permea.cli import app

app(prog_name="permea")
