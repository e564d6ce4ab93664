"""Finding the names of places, people and organisations in English text, whatever its case."""

from functools import cache
from typing import Any

from groundlink.core.errors import ModelError
from groundlink.encoders.hub import model_folder
from groundlink.encoders.published import NAME_FINDER

# A name that leaves costs more than a word that is lost, so doubt counts against a capital.
_LIKELY, _POSSIBLE = 0.5, 0.1
_WINDOW, _OVERLAP = 256, 32


@cache
def _load() -> tuple[Any, Any]:
    try:
        folder = model_folder(NAME_FINDER)
    except ModelError as error:
        raise ModelError(
            f"No text is sent until a model has removed its names. {error} Or add --no-text."
        ) from error
    from transformers import AutoModelForTokenClassification, AutoTokenizer
    from transformers.utils import logging

    # It would report the checkpoint's pooler, which no token classifier uses.
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        return (
            AutoTokenizer.from_pretrained(folder, local_files_only=True),
            AutoModelForTokenClassification.from_pretrained(folder, local_files_only=True).eval(),
        )
    except Exception as error:  # A damaged file raises errors of any kind.
        raise ModelError(
            f"{folder}: the model that removes names does not load ({type(error).__name__}). "
            f"Run `hf cache rm model/{NAME_FINDER.repository}`, and it is downloaded again."
        ) from error
    finally:
        logging.set_verbosity(verbosity)


def find_names(text: str) -> list[tuple[int, int]]:
    """The span of each word that belongs to a name."""
    import torch

    tokenizer, model = _load()
    windows = tokenizer(
        text,
        max_length=_WINDOW,
        stride=_OVERLAP,
        truncation=True,
        padding=True,
        return_overflowing_tokens=True,
        return_tensors="pt",
    )
    with torch.inference_mode():
        logits = model(windows["input_ids"], attention_mask=windows["attention_mask"]).logits
    chances = 1 - logits.softmax(-1)[..., model.config.label2id["O"]]
    spans = []
    for window, row in enumerate(chances.tolist()):
        for word in set(windows.word_ids(window)) - {None}:
            start, end = windows.word_to_chars(window, word)
            # The model was trained on each word's first piece only.
            chance = row[windows.word_to_tokens(window, word).start]
            if chance >= (_LIKELY if text[start].islower() else _POSSIBLE):
                spans.append((start, end))
    return spans
