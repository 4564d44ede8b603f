"""The command line: arguments in, exit status out."""

import json
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import permea
from permea.errors import InputError, NotConverged, unknown_name
from permea.progress import Progress

BAD_INPUT, NOT_CONVERGED = 2, 3

app = typer.Typer(
    help="Porous-media flow with learned parts that can be trusted.\n\n"
    "Exit status: 0 done and checked, 2 bad input, 3 not converged or not proved.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Out = Annotated[Path, typer.Option(metavar="DIR", help="Folder for the result.")]
Seed = Annotated[int, typer.Option(min=0, help="Makes the run repeatable.")]
Set = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override an entry of the input file.")
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"permea {permea.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    # A repeated command reuses its compiled code. JAX reads these when it is imported.
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(caches, "permea")))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


@app.command()
def solve(
    problem: Path,
    out: Out,
    method: Annotated[
        str,
        typer.Option(
            help="auto, pinn, fv, tpfa, mpfa, mfd, ntpfa, or pinn-mse, -mono, -relu, -softplus, -square."
        ),
    ] = "auto",
    cells: Annotated[str | None, typer.Option(help="Cells along each axis, such as 256x256.")] = None,
    tol: Annotated[float | None, typer.Option(help="Relative L2 error that a network aims for.")] = None,
    seed: Seed = 0,
    time_limit: Annotated[float | None, typer.Option(help="Seconds after which training stops.")] = None,
    compare: Annotated[
        str | None,
        typer.Option(help="Also solve by this method, or on a `finer` grid, and show the difference."),
    ] = None,
    overrides: Set = None,
) -> None:
    """Solve -div(K grad u) = q."""
    options: dict[str, Any] = {"method": method, "cells": cells, "tol": tol, "time_limit": time_limit}
    options |= {"compare": compare, "seed": seed, "overrides": overrides}
    checkpoint = Path(f"{out.absolute()}.{method.lower()}.checkpoint")  # only a recipe writes one
    compute = partial(permea.solve, problem, checkpoint=checkpoint, **options)
    _run(out, lambda bar: compute(progress=bar))
    checkpoint.unlink(missing_ok=True)


@app.command()
def sample(result: Path, points: Path) -> None:
    """Print a solve's pressure and flux at the points x,y[,z] of a table, as CSV."""
    with _bad_input_exits():
        loaded = permea.load(result)
        if not hasattr(loaded, "sample"):
            raise InputError(f"{result}: this is the result of a {loaded.kind}; only a solve can be sampled")
        loaded.sample(points).to_csv(sys.stdout, index=False, lineterminator="\n")


@app.command()
def upscale(
    grid: Path,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with the key `tensor`.")] = False,
    method: Annotated[str, typer.Option(help="fv, tpfa, mpfa, mfd or ntpfa.")] = "fv",
) -> None:
    """Print a grid's effective permeability tensor."""
    with _bad_input_exits():
        try:
            upscaled = permea.upscale(grid, method=method)
        except NotConverged as error:
            _fail(error, NOT_CONVERGED)
    fields = {**vars(upscaled), "tensor": upscaled.tensor.tolist()}
    print(json.dumps(fields) if as_json else "\n".join(upscaled.describe()))


@app.command()
def fit(
    study: Path,
    out: Out,
    data: Annotated[
        Path | None, typer.Option(help="Measurements to use in place of the study's file.")
    ] = None,
    seed: Seed = 0,
    overrides: Set = None,
) -> None:
    """Learn a study's closures and constants from its data."""
    _run(out, lambda bar: permea.fit(study, data=data, seed=seed, overrides=overrides, progress=bar))


@app.command()
def verify(study: Path, out: Out, overrides: Set = None) -> None:
    """Prove or refute the invariants of a study's kernel."""
    _run(out, lambda bar: permea.verify(study, overrides=overrides))


@app.command()
def sweep(
    source: Annotated[Path, typer.Argument(help="A problem or study file.")],
    out: Out,
    table: Annotated[Path | None, typer.Option(help="A member for each row; columns set entries.")] = None,
    files: Annotated[
        list[str] | None, typer.Option(help="A member for each file of this folder or quoted pattern.")
    ] = None,
    bootstrap: Annotated[int | None, typer.Option(help="So many resamples of a study's data.")] = None,
    workers: Annotated[
        int | None, typer.Option(help="Local processes; by default one for each core.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(help="The address of a Dask scheduler to run on.")] = None,
    method: Annotated[str | None, typer.Option(help="As for solve.")] = None,
    cells: Annotated[str | None, typer.Option(help="As for solve; also the grid of the maps.")] = None,
    tol: Annotated[float | None, typer.Option(help="As for solve.")] = None,
    time_limit: Annotated[float | None, typer.Option(help="As for solve, for each member.")] = None,
    seed: Seed = 0,
    overrides: Set = None,
) -> None:
    """Run many solves or fits, here or on a Dask cluster. Run it again to resume."""
    options: dict[str, Any] = {"method": method, "cells": cells, "tol": tol, "time_limit": time_limit}
    options |= {"table": table, "files": files, "bootstrap": bootstrap, "seed": seed, "overrides": overrides}
    options |= {"out": out, "workers": workers, "scheduler": scheduler}
    _run(out, lambda bar: permea.sweep(source, progress=bar, **options), saves_itself=True)


@app.command()
def export(
    result: Path,
    format: Annotated[str, typer.Option(help="pflotran, swof, fortran, c, python or latex.")],
    overrides: Set = None,
) -> None:
    """Print a fit's laws for a simulator, a program or a paper."""
    with _bad_input_exits():
        print(permea.export(result, format, overrides=overrides).rstrip("\n"))


@app.command()
def example(name: Annotated[str | None, typer.Argument()] = None) -> None:
    """List the bundled examples, or copy one here to edit."""
    from permea.api.examples import command_for

    with _bad_input_exits():
        if name is None:
            print("\n".join(f"{name:<14}{description}" for name, description in permea.examples().items()))
        else:
            path = permea.example(name)
            print(f"Wrote {path}. Run it with: {command_for(path)}")


@app.command()
def reproduce(
    source: Annotated[str, typer.Argument(help="paper or notebook.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Folder for the tables and figures.")
    ] = None,
    short: Annotated[
        bool, typer.Option("--short", help="Give the paper's recipes 1% of their steps.")
    ] = False,
    cases: Annotated[str | None, typer.Option(help="Only these cases of the paper, such as 1a,3b.")] = None,
    methods: Annotated[str | None, typer.Option(help="Only these rows, such as mfd,pinn-mono.")] = None,
) -> None:
    """Show the published results beside ours. The paper's run resumes if it is interrupted."""
    chosen: dict[str, Any] = {
        name: text.replace(",", " ").lower().split()
        for name, text in (("cases", cases), ("methods", methods))
        if text is not None
    }
    with _bad_input_exits():
        if source == "paper":
            from permea.reproduce.paper.reproduction import reproduce as paper

            compute = partial(
                paper, out or Path("reproduced-paper" + "-short" * short), short=short, **chosen
            )
        elif source != "notebook":
            raise InputError(unknown_name("source", source, ["paper", "notebook"]))
        elif chosen:
            raise InputError("--cases and --methods apply only to the paper")
        else:
            from permea.reproduce.notebook import reproduce as notebook

            compute = partial(notebook, out or Path("reproduced-notebook"))
        try:
            with _progress_bar() as bar:
                tables = compute(progress=bar)
        except NotConverged as error:
            print(error.result)
            _fail(error, NOT_CONVERGED)
        else:
            print(tables)


def _run(out: Path, compute: Callable[[Progress], Any], saves_itself: bool = False) -> None:
    """Compute a result, save it even if it falls short, and print it."""
    from permea.io.folders import LAST_CONVERGED, check_destination

    shortfall = None
    with _bad_input_exits():
        check_destination(out)
        with _progress_bar() as bar:
            try:
                result = compute(bar)
            except NotConverged as error:
                result, shortfall = error.result, error
            if not saves_itself:
                bar("writing the report", 1.0)
                result.save(out)
    print(f"{result}\nReport: {out / 'report.html'}")
    if shortfall:
        if (out / LAST_CONVERGED).exists():
            print(f"The earlier result is kept in {out / LAST_CONVERGED}", file=sys.stderr)
        _fail(shortfall, NOT_CONVERGED)


def _fail(error: Exception, status: int) -> None:
    print(f"error: {error}", file=sys.stderr)
    raise typer.Exit(status)


@contextmanager
def _bad_input_exits() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        _fail(error, BAD_INPUT)
    except MemoryError:
        _fail(InputError("this input needs more memory than there is; use fewer cells or data"), BAD_INPUT)


@contextmanager
def _progress_bar() -> Iterator[Progress]:
    """A bar on a terminal; in a log, one line for each stage."""
    if not sys.stderr.isatty():
        seen = set()

        def log(stage: str, fraction: float) -> None:
            if (title := stage.partition(":")[0]) not in seen:
                seen.add(title)
                print(f"[{fraction:4.0%}] {stage}", file=sys.stderr)

        yield log
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
    ) as bar:
        task = bar.add_task("starting", total=1.0)
        yield lambda stage, fraction: bar.update(task, description=stage, completed=fraction)
