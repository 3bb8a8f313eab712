"""Load a small local model that turns a text into a vector, from Hugging Face or from a folder."""

import hashlib
import json
import uuid
from collections.abc import Sequence
from pathlib import Path

from homing_pigeon.errors import Unavailable
from homing_pigeon.system.home import expand_home

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")  # the first that exists is used
_POOLING = "1_Pooling/config.json"
_DESCRIPTIONS = ("config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", _POOLING)


class EmbeddingModel:
    """An ONNX sentence model. `name` is a folder if it starts with /, ~ or a dot, and is otherwise on the hub."""

    def __init__(self, name: str, home: Path) -> None:
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        folder = home / expand_home(name) if name.startswith(("/", "~", ".")) else _download(name)
        if not (weights := _weights_in(folder)):
            raise Unavailable(f"{folder} holds none of {', '.join(_WEIGHTS)}")
        pooling = json.loads((folder / _POOLING).read_bytes()) if (folder / _POOLING).exists() else {}
        alias = uuid.uuid4().hex  # fastembed loads only what is in its registry, and refuses a name twice
        TextEmbedding.add_custom_model(
            alias,
            PoolingType.CLS if pooling.get("pooling_mode_cls_token") else PoolingType.MEAN,
            normalization=True,
            sources=ModelSource(hf=alias),
            dim=0,  # it is only listed, never used
            model_file=weights,
        )
        self._model = TextEmbedding(alias, str(folder), threads=1, cuda=False, specific_model_path=str(folder))
        self.embed(["a first text"])  # a model of another kind loads, and fails only here
        with (folder / weights).open("rb") as file:
            # Vectors are comparable only if the same weights made them, whatever the model is called.
            self.fingerprint = hashlib.file_digest(file, "sha256").hexdigest()

    def embed(self, texts: Sequence[str]) -> list[bytes]:
        """A vector for each text, in sqlite-vec's form."""
        # In a batch, a quantized model's vector for one text depends on the others.
        vectors = self._model.embed([text.encode(errors="replace").decode() for text in texts], batch_size=1)
        return [vector.astype("float32").tobytes() for vector in vectors]


def _weights_in(folder: Path) -> str | None:
    return next((name for name in _WEIGHTS if (folder / name).is_file()), None)


def _download(name: str) -> Path:
    """The model's folder in Hugging Face's cache. The hub is asked only while the weights are not there."""
    from huggingface_hub import hf_hub_download, list_repo_files, try_to_load_from_cache

    for weights in _WEIGHTS:
        path = try_to_load_from_cache(name, weights)
        if isinstance(path, str) and (folder := Path(path.removesuffix(weights))).joinpath("tokenizer.json").exists():
            return folder
    offered = list_repo_files(name)
    if not (chosen := next((file for file in _WEIGHTS if file in offered), None)):
        raise Unavailable(f"it has none of {', '.join(_WEIGHTS)}")
    for file in _DESCRIPTIONS:
        if file in offered:
            hf_hub_download(name, file)
    return Path(hf_hub_download(name, chosen).removesuffix(chosen))  # last, so that it marks a whole download
