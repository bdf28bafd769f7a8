"""One safetensors file holds a whole model."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from taxoseg.card import Card, damaged
from taxoseg.files import replacing
from taxoseg.nn.engine import TorchEngine
from taxoseg.nn.hardware import choose_hardware
from taxoseg.nn.network import Network


def save_model(path: Path, network: Network, card: Card) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    with replacing(path, durable=True) as scratch:
        scratch.write_bytes(save(tensors, card.to_metadata() | {"checksum": checksum(tensors)}))


def checksum(tensors: Mapping[str, torch.Tensor]) -> str:
    """safetensors notices a file that is cut short, but not one whose bytes have changed."""
    crc = 0
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"


def open_engine(path: Path, device: str = "auto", precision: str = "auto") -> TorchEngine:
    hardware = choose_hardware(device, precision)
    return TorchEngine(*load_model(path), hardware)


def load_model(path: Path) -> tuple[Network, Card]:
    try:
        with safe_open(path, "pt") as file:
            card = Card.from_metadata(metadata := file.metadata(), path)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if "checksum" in metadata and metadata["checksum"] != checksum(tensors):
            raise damaged(path, "its checksum is wrong")
        network = Network(card.architecture, len(card.taxonomy.classes), card.bands)
        network.load_state_dict(tensors)
    except (SafetensorError, OSError, RuntimeError, KeyError) as error:
        raise damaged(path, error) from None
    return network, card
