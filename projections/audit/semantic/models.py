"""The two pretrained models of the `semantic` extra, and where on this machine they are."""

import os
from pathlib import Path
from typing import NamedTuple

from evs.errors import EvsError

FILES = ("tokenizer.json", "model.safetensors")


class Model(NamedTuple):
    name: str
    setting: str
    """The environment variable that names a copy of it."""

    def find(self) -> Path | None:
        """Its folder, without use of the network."""
        chosen = os.environ.get(self.setting, "")
        if chosen in ("", "off"):
            return self._cached()
        if not _is_whole(Path(chosen)):
            raise EvsError(
                f"{self.setting} is {chosen}, which lacks {' or '.join(FILES)}. "
                f"Name a folder with both files of {self.name}, or use --no-semantic."
            )
        return Path(chosen)

    def fetch(self) -> Path:
        return self.find() or self._download()

    def _cached(self) -> Path | None:
        from huggingface_hub.constants import HF_HUB_CACHE  # far quicker to import than its client

        snapshots = Path(HF_HUB_CACHE, f"models--{self.name.replace('/', '--')}", "snapshots")
        return next(filter(_is_whole, snapshots.glob("*")), None)

    def _download(self) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            paths = [hf_hub_download(self.name, name) for name in FILES]
        except Exception as error:  # the client raises the errors of whichever transport it uses
            raise EvsError(
                f"Could not download {self.name} ({type(error).__name__}). "
                f"Check the connection, or set {self.setting} to a folder that holds it."
            ) from error
        return Path(paths[0]).parent


SENTENCES = Model(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "EVS_SEMANTIC_MODEL"
)
ENTAILMENT = Model(
    "MoritzLaurer/mDeBERTa-v3-base-xnli-multilingual-nli-2mil7", "EVS_ENTAILMENT_MODEL"
)


def _is_whole(folder: Path) -> bool:
    return all((folder / name).is_file() for name in FILES)
