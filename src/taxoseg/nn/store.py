"""One safetensors file holds a whole model."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from taxoseg.card import Card
from taxoseg.errors import InputError
from taxoseg.files import replacing
from taxoseg.nn.engine import TorchEngine
from taxoseg.nn.hardware import choose_hardware
from taxoseg.nn.network import Network


def save_model(path: Path, network: Network, card: Card) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors, card.to_metadata()))


def open_engine(path: Path, device: str = "auto") -> TorchEngine:
    hardware = choose_hardware(device)
    return TorchEngine(*load_model(path), hardware)


def load_model(path: Path) -> tuple[Network, Card]:
    try:
        with safe_open(path, "pt") as file:
            card = Card.from_metadata(file.metadata(), path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        network = Network(card.architecture, len(card.taxonomy.classes), card.bands)
        network.load_state_dict(tensors)
    except (SafetensorError, OSError, RuntimeError, KeyError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(
            f"{path} is damaged, or is not a taxoseg model ({cause}). Copy it again from its source."
        ) from None
    return network, card
