"""The commands that fill a store."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

import groundlink
from groundlink.app.cli import options as opt
from groundlink.app.cli.learning import describe_train
from groundlink.app.cli.output import finish, say, show_reasons, show_rows
from groundlink.app.cli.recordings import describe_segment, describe_transcribe

app = Typer()

Sources = Annotated[list[str], Argument(help="Manifests, files, folders, feeds or data sets.")]
Event = Annotated[str | None, Option(help="File evidence that names no event under this one.")]
Kind = Annotated[
    str | None, Option(help="The kind of evidence that names none, such as satellite.")
]
Link = Annotated[bool, Option("--link", help="Refer to files in place, and copy none.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be added, and write nothing.")]
Download = Annotated[
    bool, Option("--download", help="Fetch the addresses that a local source lists.")
]
MappingFile = Annotated[str | None, Option(help="A table that maps the source's labels to ours.")]
Ray = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run the models on this Ray cluster: HOST:PORT or auto."),
]


@app.command()
def build(
    store: opt.Store,
    sources: Sources,
    retrain: Annotated[bool, Option("--retrain", help="Train even if a run is current.")] = False,
    transcribe: Annotated[
        bool, Option("--transcribe", help="Transcribe recordings that have no captions.")
    ] = False,
    event: Event = None,
    kind: Kind = None,
    link: Link = False,
    dry_run: DryRun = False,
    mapping: MappingFile = None,
    download: Download = False,
    encoders: opt.Encoders = None,
    preset: opt.Preset = None,
    precision: opt.Precision = "auto",
    device: opt.Device = "auto",
    ray: Ray = None,
    as_json: opt.Json = False,
) -> None:
    """Ingest, encode, bundle, train and index. A rerun does only new work."""
    report = groundlink.open(store).build(
        *sources,
        retrain=retrain,
        transcribe=transcribe,
        encoders=opt.encoder_names(encoders),
        preset=preset,
        precision=precision,
        device=device,
        ray=ray,
        event=event,
        kind=kind,
        link=link,
        dry_run=dry_run,
        mapping=mapping,
        download=download,
    )
    finish(report, as_json, _describe_build)


@app.command()
def ingest(
    store: opt.Store,
    sources: Sources,
    event: Event = None,
    kind: Kind = None,
    link: Link = False,
    dry_run: DryRun = False,
    mapping: MappingFile = None,
    download: Download = False,
    as_json: opt.Json = False,
) -> None:
    """Add evidence, making the store if need be."""
    report = groundlink.open(store).ingest(
        *sources,
        event=event,
        kind=kind,
        link=link,
        dry_run=dry_run,
        mapping=mapping,
        download=download,
    )
    finish(report, as_json, _describe_ingest)


@app.command()
def encode(
    store: opt.Store,
    modalities: Annotated[
        list[str] | None, Option("--modality", help="satellite, photo, audio, video or text.")
    ] = None,
    encoders: opt.Encoders = None,
    preset: opt.Preset = None,
    precision: opt.Precision = "auto",
    device: opt.Device = "auto",
    ray: Ray = None,
    as_json: opt.Json = False,
) -> None:
    """Fill the feature cache. Nothing is encoded twice."""
    report = groundlink.open(store).encode(
        modalities or (),
        encoders=opt.encoder_names(encoders),
        preset=preset,
        precision=precision,
        device=device,
        ray=ray,
    )
    finish(report, as_json, _describe_encode)


@app.command()
def bundle(
    store: opt.Store,
    by: Annotated[
        str | None, Option(help="group, event or place: what a split keeps whole. Remembered.")
    ] = None,
    cell_km: Annotated[float | None, Option(help="The side of a place. At first 10.")] = None,
    hold_out: Annotated[
        list[str] | None, Option(metavar="EVENT", help="Put all of this event in test.")
    ] = None,
    seed: opt.Seed = 0,
    as_json: opt.Json = False,
) -> None:
    """Split new evidence, with related assets kept together, and compose bundles of it."""
    report = groundlink.open(store).bundle(
        by=by, cell_km=cell_km, hold_out=hold_out or (), seed=seed
    )
    finish(report, as_json, _describe_bundle)


@app.command()
def index(store: opt.Store, as_json: opt.Json = False) -> None:
    """Build or extend the search indexes."""
    finish(groundlink.open(store).index(), as_json, _describe_index)


def _describe_ingest(report: dict[str, Any]) -> None:
    if report["planned"]:
        show_rows(report["planned"], ["action", "id", "kind", "event", "path"])
    counts = "{added:,} added, {updated:,} updated, {unchanged:,} unchanged.".format(**report)
    say(f"Dry run, with nothing written: {counts}" if report["dry_run"] else f"Ingested: {counts}")
    if report["events"]:
        say(f"Events registered or changed: {len(report['events']):,}.")
    show_reasons("Skipped", report["skipped"], everything=report["dry_run"])


def _describe_encode(report: dict[str, Any]) -> None:
    say("Encoded: {encoded:,} new and {cached:,} cached, in {seconds:.1f} s.".format(**report))


def _describe_bundle(report: dict[str, Any]) -> None:
    say("Bundled: {bundles:,} bundles, {added:,} of them new.".format(**report))
    if report["bridges"]:
        say(f"Related to two splits, and so put in neither: {', '.join(report['bridges'])}")


def _describe_index(report: dict[str, Any]) -> None:
    say("Indexed: {indexed:,} new vectors.".format(**report))


def _describe_build(report: dict[str, Any]) -> None:
    for stage, describe in {
        "ingest": _describe_ingest,
        "transcribe": describe_transcribe,
        "segment": describe_segment,
        "encode": _describe_encode,
        "bundle": _describe_bundle,
        "train": describe_train,
        "index": _describe_index,
    }.items():
        if report[stage]:
            describe(report[stage])
