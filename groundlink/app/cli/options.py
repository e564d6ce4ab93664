"""Arguments that several commands take."""

from typing import Annotated

from typer import Argument, Option

from groundlink.core.errors import UsageError

Store = Annotated[
    str, Argument(help="The store's folder, or s3://BUCKET/PREFIX.", show_default=False)
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Snapshot = Annotated[
    str | None,
    Option(help="Read the store as it was: a snapshot's number or tag, a time, or captured:TIME."),
]
Run = Annotated[str | None, Option(help="A run's id. By default, the latest that fits.")]
Where = Annotated[str | None, Option(help="An SQL condition on the `assets` view.")]
Setting = Annotated[str, Option(help="siav, or siavt to add the post's text.")]
Seed = Annotated[int, Option(help="The seed of every random choice.")]
Precision = Annotated[str, Option(help="auto, fp32, bf16 or int8. auto reuses whatever is cached.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Encoders = Annotated[
    list[str] | None,
    Option("--encoder", metavar="MODALITY=NAME", help="Use this encoder, such as photo=clip-b32."),
]
Preset = Annotated[
    str | None, Option(help="A set of encoders: paper or paper-stand-ins. --encoder overrides it.")
]


def encoder_names(pairs: list[str] | None) -> dict[str, str]:
    names = {}
    for pair in pairs or ():
        modality, equals, name = pair.partition("=")
        if not equals:
            raise UsageError(f"--encoder {pair!r} names no modality. Write it as photo={pair}.")
        names[modality] = name.strip()
    return names
