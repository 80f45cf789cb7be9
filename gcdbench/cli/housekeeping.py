"""The commands that look around: list and cache."""

from collections.abc import Mapping
from typing import Annotated

import typer

from gcdbench.authoring.registry import Registry
from gcdbench.cli.options import emit, one_of, option
from gcdbench.errors import GcdbenchError
from gcdbench.runtime.console import notice, printable
from gcdbench.storage import cache as store


def list_names(
    what: Annotated[str, typer.Argument(help="methods, datasets or backbones.")] = "methods",
) -> None:
    """List the methods, data sets or backbones."""
    listers = {"methods": _list_methods, "datasets": _list_datasets, "backbones": _list_backbones}
    listers[one_of("list", what, list(listers))]()


def cache(
    kinds: Annotated[
        list[str] | None, typer.Argument(help=f"Any of: {', '.join(store.KINDS)}.", metavar="KIND")
    ] = None,
    clear: Annotated[
        bool,
        option(
            "Delete our files of these kinds. Without any, all that can be recomputed.", "--clear"
        ),
    ] = False,
) -> None:
    """Show or clear the caches.

    GCDBENCH_CACHE sets their folder, and GCDBENCH_CACHE_GB their budget.
    """
    chosen = [one_of("kind of cache", kind, list(store.KINDS)) for kind in kinds or []]
    if clear:
        store.clear(chosen or store.BUDGET_SHARE)
    root = store.cache_root()
    emit(f"{root}, with a budget of {store.budget() / store.GB:g} GB for what can be recomputed\n")
    _columns(
        {k: f"{store.size(k) / store.GB:6.2f} GB  {store.KINDS[k]}" for k in chosen or store.KINDS}
    )


def _list_methods() -> None:
    registry, summaries, clashes = Registry(), {}, []
    for name in registry.names:
        try:
            summaries[name] = registry.find(name)[0].summary
        except GcdbenchError as error:
            clashes.append(str(error))
    _columns(summaries)
    for message in registry.broken.values():
        notice(message, "yellow")
    if clashes:
        raise GcdbenchError("\n".join(clashes))


def _list_datasets() -> None:
    from gcdbench.data.catalogue import BENCHMARKS, DIGITS

    described = {
        name: f"{b.description}: {b.images:,} images, {b.classes} classes"
        + ("; needs --data" if isinstance(b.source, str) else "")
        for name, b in BENCHMARKS.items()
    }
    _columns(described | {DIGITS: "scikit-learn's handwritten digits; no download"})


def _list_backbones() -> None:
    from gcdbench.backbones.catalogue import BACKBONES

    _columns({name: backbone.description for name, backbone in BACKBONES.items()})
    notice("Any pretrained timm ViT, hf-hub:OWNER/NAME and a .safetensors file work too.")


def _columns(rows: Mapping[str, str]) -> None:
    width = max(map(len, rows), default=0) + 2
    emit("".join(f"{printable(name.ljust(width) + text)}\n" for name, text in rows.items()))
