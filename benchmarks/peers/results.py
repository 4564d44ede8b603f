"""The race's tables and its figure, from one row for each look at a solver's error."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

RUN = ["problem", "peer", "setting", "seed"]
JINNS = ("jinns", "jinns-decay")
TRAINED = (*JINNS, "deepxde", "fipy")  # these give a history; the others, one answer for each setting
RECIPES = ("torch", "pinn-mono")
ADAM_EPOCHS = 10_000


def show(records: pd.DataFrame, target: float, epochs: int, figure: Path) -> None:
    """`epochs` is how many of the recipes' were timed; 0 if they ran whole."""
    scaled = records.peer.isin(RECIPES) & bool(epochs)
    if scaled.any():
        records.loc[scaled, "seconds"], records.loc[scaled, "error"] = ADAM_EPOCHS * records.epoch, np.nan
    ends = records.groupby(RUN, sort=False).agg(seconds=("seconds", "last"), error=("error", "min"))
    medians = ends.groupby(RUN[:3], sort=False).median().reset_index()
    rows = [
        (*row[:3], f"{row.seconds:.1f}", "not measured" if np.isnan(row.error) else f"{row.error:.1e}")
        for row in medians.itertuples(index=False)
    ]
    _table([*RUN[:3], "seconds", "least relative L2"], rows)
    print(f"Medians over the seeds {', '.join(map(str, records.seed.unique()))}.")
    if scaled.any():
        print(f"torch and pinn-mono: {epochs} epochs, scaled to Adam's {ADAM_EPOCHS}, without L-BFGS.")
    print()
    for peer in JINNS:
        _against(peer, ends.reset_index(), target)
    _against_recipe(records, medians)
    _draw(records, figure)


def _against(peer: str, ends: pd.DataFrame, target: float) -> None:
    ours = ends[(ends.peer == "pinn") & (ends.setting == f"--tol {target:.0e}")]
    both = ours.merge(ends[ends.peer == peer], on=["problem", "seed"], suffixes=("", "_jinns"))
    if both.empty:
        return
    both["lead"] = (both.seconds_jinns / both.seconds).where(both.error <= target, 0.0)
    both["stopped"] = ~(both.error_jinns <= target)
    rows = [
        (row.problem, row.seed, f"{row.seconds:.1f}", f"{'> ' * row.stopped}{row.seconds_jinns:.1f}",
         f"{'> ' * row.stopped}{row.lead:.1f}" if row.lead else "pinn missed the error")
        for row in both.itertuples()
    ]  # fmt: skip
    _table(["problem", "seed", f"pinn: seconds to {target:.0e}", peer, "lead"], rows)
    bound = "at least " * bool(both.stopped.any())
    print(f"Median lead: {bound}{both.lead.median():.1f}. A miss by pinn counts as 0; >: stopped.\n")


def _against_recipe(records: pd.DataFrame, medians: pd.DataFrame) -> None:
    for problem, own in medians.groupby("problem", sort=False):
        seconds = own.groupby("peer").seconds.first()
        if {"torch", "pinn"} <= set(seconds.index):
            setting = own[own.peer == "pinn"].setting.iloc[0]
            print(f"{problem}: pinn {setting} takes 1/{seconds.torch / seconds.pinn:.0f} of torch's time.")
        if set(RECIPES) <= set(seconds.index):
            theirs, ours = (
                1e3 * records[records.problem == problem].groupby("peer").epoch.median()[[*RECIPES]]
            )
            print(f"{problem}: an epoch takes {ours:.1f} ms; torch's, {theirs:.1f} ({theirs / ours:.1f}x).")


def _table(header: list[str], rows: Iterable[tuple[object, ...]]) -> None:
    print(
        "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows)),
        end="\n\n",
    )


def _draw(records: pd.DataFrame, path: Path) -> None:
    problems, peers = records.groupby("problem", sort=False), list(records.peer.unique())
    columns = min(problems.ngroups, 3)
    rows = -(-problems.ngroups // columns)
    figure = Figure(figsize=(2 + 5 * columns, 4 * rows), layout="constrained")
    for number, (problem, own) in enumerate(problems, start=1):
        axes = figure.add_subplot(rows, columns, number, xscale="log", yscale="log")
        axes.set(title=problem, xlabel="wall time (s)", ylabel="relative L2 error")
        for peer, of_peer in own.groupby("peer", sort=False):
            style = {"color": f"C{peers.index(peer)}", "label": peer}
            if of_peer.error.isna().all():
                axes.axvline(of_peer.seconds.iloc[0], linestyle=":", **style | {"label": f"{peer}, scaled"})
                continue
            for _, run in of_peer.groupby(["seed", "setting"] if peer in TRAINED else "seed"):
                axes.plot(run.seconds, run.error, "-" if peer in TRAINED else "o--", **style)
    handles = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(handles=handles.values(), loc="outside right upper")
    figure.savefig(path, dpi=110)
