"""With `--weights none`, loads a model of which there is only a config.

The model is first built on the meta device, to learn its tensors' shapes. The library then loads an outline with those
shapes, so that device maps, quantisation and sharding all take their usual course.
"""

from __future__ import annotations

import copy
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from ...reporting import unchecked, unsupported
from ...reporting.own_errors import forwards_a_call
from ...settings import SETTINGS
from ...wrapping import wrap
from .private_files import new_folder
from .safetensors_format import lay_out, write_outline
from .skipping import report_skipped_model

Options = dict[str, Any]
Prepare = Callable[[Any, Any, Options, str], Options]
"""Takes a model's class, its name and `from_pretrained`'s options. Fills a folder, and gives options to load it."""

_WHERE = ("cache_dir", "local_files_only", "token", "revision", "subfolder")
_WHICH_FILE = ("subfolder", "variant", "use_safetensors")
_NO_WEIGHTS = re.compile(
    r"no file named|does not appear to have|No such file|couldn't connect|gated repo|Can't (load|find)"
    r"|deserializing header|without having git-lfs"
)


def adapt_transformers(modeling_utils: Any) -> None:
    _adapt(modeling_utils.PreTrainedModel, _prepare_for_transformers)


def adapt_diffusers(modeling_utils: Any) -> None:
    _adapt(modeling_utils.ModelMixin, _prepare_for_diffusers)


def adapt_peft(save_and_load: Any) -> None:
    def load_weights(original: Callable[..., Any], /, model_id: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(model_id, *args, **kwargs)
        except (OSError, ValueError) as error:
            if not _NO_WEIGHTS.search(str(error)) and not os.path.isdir(model_id):
                raise
        unchecked(f"The adapter {model_id} has no weights, so it kept its initial values.")
        return {}

    if SETTINGS.weights == "none":
        wrap(save_and_load, "load_peft_weights", load_weights)


def _adapt(model_class: Any, prepare: Prepare) -> None:
    load = model_class.from_pretrained.__func__

    @wraps(load)
    @forwards_a_call
    def from_pretrained(cls: Any, pretrained_model_name_or_path: Any, *args: Any, **options: Any) -> Any:
        name = pretrained_model_name_or_path
        try:
            return load(cls, name, *args, **options)
        except Exception as error:
            if not _NO_WEIGHTS.search(str(error)):
                raise
        folder = new_folder()
        changed = prepare(cls, name, options, folder)
        report_skipped_model(os.path.join(name, options.get("subfolder") or "").rstrip("/"))
        loaded = load(cls, folder, *args, **{key: changed[key] for key in changed if key not in _WHICH_FILE})
        _rename(loaded[0] if isinstance(loaded, tuple) else loaded, os.fspath(name))
        return loaded

    if SETTINGS.weights == "none":
        model_class.from_pretrained = classmethod(from_pretrained)


def _rename(model: Any, name: str) -> None:
    if hasattr(model, "register_to_config"):
        model.register_to_config(_name_or_path=name)
    else:
        model.name_or_path = model.config.name_or_path = name


@forwards_a_call
def _prepare_for_transformers(cls: Any, name: Any, options: Options, folder: str) -> Options:
    transformers, config = sys.modules["transformers"], options.get("config")
    where = {key: options[key] for key in _WHERE if key in options}
    if not isinstance(config, transformers.PretrainedConfig):
        sizes = {key: value for key, value in options.items() if isinstance(value, int) or key == "id2label"}
        config = cls.config_class.from_pretrained(config or name, **{**sizes, **where})
    config, options = copy.deepcopy(config), dict(options)
    if stored := vars(config).get("quantization_config"):
        del config.quantization_config
        # The outline has floats, which the quantiser packs as it loads them.
        quantizer = sys.modules["transformers.quantizers"].AutoHfQuantizer.from_config(stored)
        if quantizer.requires_calibration or "gptq" in type(quantizer).__name__.lower():
            unsupported(f"{name} is quantised, and its config does not give its tensors' shapes; add its weight files")
        options["quantization_config"] = quantizer.quantization_config
    if "config" in options:
        options["config"] = copy.deepcopy(config)
    with open(os.path.join(folder, "config.json"), "w") as file:
        file.write(config.to_json_string(use_diff=False))
    with suppress(OSError):
        transformers.GenerationConfig.from_pretrained(name, **where).to_json_file(f"{folder}/generation_config.json")
    dtype = vars(config).get("dtype") or vars(config).get("torch_dtype")
    _write_weights(lambda: cls(config), dtype, os.path.join(folder, "model.safetensors"))
    return options


@forwards_a_call
def _prepare_for_diffusers(cls: Any, name: Any, options: Options, folder: str) -> Options:
    config = cls.load_config(name, **{key: options[key] for key in _WHERE if key in options})
    sizes = {key: value for key, value in options.items() if key in config}
    path = os.path.join(folder, "diffusion_pytorch_model.safetensors")
    _write_weights(lambda: cls.from_config(config, **sizes), None, path).save_config(folder)
    return options


@forwards_a_call
def _write_weights(build: Callable[[], Any], dtype: Any, path: str) -> Any:
    import torch

    with torch.device("meta"):
        model = build()
    dtype = getattr(torch, dtype) if isinstance(dtype, str) else dtype
    tied = dict(model.named_parameters(remove_duplicate=False)).keys() - dict(model.named_parameters()).keys()
    # Integers, such as a table of positions, keep the values that the model's own code gives them.
    floats = {
        name: tensor.to(dtype)
        for name, tensor in model.state_dict().items()
        if name not in tied and tensor.is_floating_point()
    }
    with open(path, "wb") as file:
        write_outline(file, lay_out(floats, {"format": "pt"}), ())
    return model
