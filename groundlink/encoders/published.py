"""The published models that serve other jobs than encoding, at pinned revisions."""

from groundlink.encoders.hub import WEIGHTS_FILE, HubModel, encoder_model
from groundlink.encoders.models.resnet import RESNET50
from groundlink.encoders.models.whisper import WHISPER_BASE

_TRANSFORMERS = (WEIGHTS_FILE, "config.json", "tokenizer_config.json")
_WHISPER = (*_TRANSFORMERS, "tokenizer.json", "generation_config.json", "preprocessor_config.json")


def _whisper(name: str, revision: str, megabytes: int) -> HubModel:
    return HubModel(name, f"openai/{name}", revision, "Apache-2.0", megabytes, _WHISPER)


SPEECH_MODELS = {
    model.name: model
    for model in (
        _whisper("whisper-tiny", "169d4a4341b33bc18d8881c4b69c2e104e1cc0af", 151),
        encoder_model(WHISPER_BASE, *_WHISPER),
        _whisper("whisper-small", "973afd24965f72e36ca33b3055d56a652f456b4d", 967),
    )
}

# By the name of timm's architecture.
BACKBONES = {
    "resnet18": HubModel(
        "resnet18",
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "Apache-2.0",
        47,
    ),
    "resnet50": encoder_model(RESNET50),
    "swin_tiny_patch4_window7_224": HubModel(
        "swin-t",
        "timm/swin_tiny_patch4_window7_224.ms_in1k",
        "4cc3a7275b50b53a7bec45f32c236ebe64227cff",
        "MIT",
        114,
    ),
}

NAME_FINDER = HubModel(
    "bert-ner",
    "dslim/bert-base-NER-uncased",
    "301540b48433e31000058882c971ddd7bc726547",
    "MIT",
    438,
    (*_TRANSFORMERS, "vocab.txt"),
)
