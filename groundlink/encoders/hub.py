"""Published models: which of their files are at hand, and downloading the rest."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from groundlink.core.errors import ModelError
from groundlink.core.progress import log
from groundlink.encoders.spec import EncoderSpec, NetworkTower

WEIGHTS_FILE = "model.safetensors"


@dataclass(frozen=True)
class HubModel:
    name: str
    repository: str
    revision: str  # A commit hash, because tags can move.
    licence: str
    megabytes: int | None
    files: tuple[str, ...] = (WEIGHTS_FILE,)  # The weights come first. The others are small.


def encoder_model(spec: EncoderSpec, *companions: str) -> HubModel:
    """What a pretrained encoder reads from the hub."""
    files = [t.weights_file for t in spec.towers.values() if isinstance(t, NetworkTower)]
    files += ["tokenizer.json"] if spec.reads_queries else []
    distinct = tuple(dict.fromkeys([*files, *companions]))
    return HubModel(spec.name, spec.model, spec.revision, spec.licence, spec.megabytes, distinct)


def hub_folder() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE).absolute()


def missing_files(model: HubModel) -> list[str]:
    return [name for name in model.files if _cached(model, name) is None]


def model_file(model: HubModel, name: str) -> Path:
    """One file of a model. If it is absent, all that the model lacks is downloaded."""
    return _cached(model, name) or model_folder(model) / name


def model_folder(model: HubModel) -> Path:
    """The folder of all of a model's files. The network is used only if one is absent."""
    if missing := missing_files(model):
        _download(model, missing)
    return model_file(model, model.files[0]).parent


def _cached(model: HubModel, name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(model.repository, name, revision=model.revision)
    return Path(cached) if isinstance(cached, str) else None


def _download(model: HubModel, names: Sequence[str]) -> None:
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.errors import HfHubHTTPError

    size = f"{model.megabytes} MB" if model.files[0] in names else "its settings, under 10 MB"
    address = f"{constants.ENDPOINT}/{model.repository}"
    # A warning, so that a program that has not set up logging shows it too.
    log.warning(
        "Downloading %s (%s; %s) from %s into %s. First use only.",
        *(model.name, size, model.licence, address, hub_folder()),
    )
    try:
        # With no network, a download retries for half a minute, and this fails at once.
        with suppress(HfHubHTTPError):
            url = hf_hub_url(model.repository, names[0], revision=model.revision)
            get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        for name in names:
            hf_hub_download(model.repository, name, revision=model.revision)
    except Exception as error:  # The hub client raises its HTTP library's errors too.
        cause = f"{type(error).__name__}: {error}".splitlines()[0].split(". ")[0].rstrip(".")
        raise ModelError(
            f"The model {model.name} ({size}) could not be downloaded from {address} ({cause}). "
            f"Check the connection and the room in {hub_folder()}, and try again. With no network "
            f"here, run `groundlink models fetch {model.name}` on another machine, and copy the "
            "folder that it names into that one."
        ) from error
