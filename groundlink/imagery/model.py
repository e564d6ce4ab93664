"""A trained damage network, with what is needed to use it and to judge its maps."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol, get_args

if TYPE_CHECKING:
    from groundlink.imagery.networks.base import DamageNetwork

Size = Literal["small", "paper"]
SIZES: tuple[Size, ...] = get_args(Size)
USUAL_PIXEL_METRES = (0.3, 1.0)  # The finest and the coarsest of xBD and BRIGHT.


@dataclass(frozen=True)
class ModelCard:
    network: str
    size: Size
    taxonomy: str
    classes: tuple[str, ...]  # By class id. The first is the background.
    inputs: str
    events: tuple[str, ...] = ()  # Those it was trained on.
    scores: dict[str, Any] = field(default_factory=dict)
    run: str | None = None
    # Of the images that it was trained on, where that is known.
    sensors: tuple[str, ...] = ()  # Of the post images.
    pixel_metres: tuple[float, float] | None = None  # The finest and the coarsest.


class RunnableModel(Protocol):
    @property
    def card(self) -> ModelCard: ...

    @property
    def network(self) -> "DamageNetwork": ...

    def graph(self) -> bytes | None:
        """The network in ONNX, if it exports."""


@dataclass(frozen=True)
class DamageModel:
    network: "DamageNetwork"
    card: ModelCard

    def graph(self) -> bytes | None:
        from groundlink.imagery.runtimes.export import export_graph

        return export_graph(self.network)
