"""Write quantised weights with their makers' libraries, and what those libraries decode them to.

usage: make_quantized.py values OUT_DIR     one small matrix in each layout: testdata/quantized
       make_quantized.py models OUT_DIR     whole checkpoints, like those of make_fixtures.py

It needs what make_fixtures.py does, and compressed-tensors, ml_dtypes, nvidia-modelopt and torchao.
"""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import torch
from compressed_tensors.compressors.nvfp4.base import NVFP4PackedCompressor
from compressed_tensors.quantization import preset_name_to_scheme
from compressed_tensors.quantization.lifecycle.forward import dequantize, quantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from make_fixtures import decoder, fp8, write_case, write_json
from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format
from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor
from safetensors.torch import save_file
from torchao.prototype.mx_formats.mx_tensor import to_dtype, to_mx

# Each of these returns a module's stored tensors, and the float32 weight that they stand for.


def blocks(rows, cols, scale_type=torch.float32, name="weight_scale_inv"):
    def convert(w):
        sizes = {-2: rows, -1: cols}
        q, scale = FP8QTensor.quantize(w, block_sizes=sizes)
        scale = scale.to(scale_type)
        exact = q.dequantize(torch.float32, scale=scale.float(), block_sizes=sizes)
        stored = scale[:, None, :, None] if name == "weight_scale" else scale
        return {"weight": q._quantized_data, name: stored}, exact.contiguous()

    return convert


def modelopt_fp8(w):
    q, scale = FP8QTensor.quantize(w)
    stored = dict(weight=q._quantized_data, weight_scale=scale.reshape(()), input_scale=torch.tensor(0.02))
    return stored, q.dequantize(torch.float32, scale=scale)


def modelopt_nvfp4(w):
    q, scale, overall = NVFP4QTensor.quantize(w, 16)
    stored = dict(weight=q._quantized_data, weight_scale=scale, weight_scale_2=overall, input_scale=torch.tensor(0.02))
    return stored, q.dequantize(torch.float32, scale=scale, double_scale=overall, block_sizes={-1: 16})


def compressed_fp8(scheme):
    def convert(w):
        args = scheme.weights
        over = w.reshape(1, -1) if args.strategy == "tensor" else w
        scale, zero = calculate_qparams(over.amin(1, keepdim=True), over.amax(1, keepdim=True), args)
        scale = (scale.reshape(1) if args.strategy == "tensor" else scale).bfloat16()
        q = quantize(w, scale.float(), None, args, dtype=torch.float8_e4m3fn)
        return dict(weight=q, weight_scale=scale), dequantize(q, scale.float(), None, args, dtype=torch.float32)

    return convert


def compressed_nvfp4(w):
    groups, overall = w.unflatten(1, (-1, 16)), generate_gparam(w.min(), w.max())
    scale, _ = calculate_qparams(groups.amin(2), groups.amax(2), NVFP4.weights, overall)
    stored = NVFP4PackedCompressor.compress(dict(weight=w, weight_scale=scale, weight_global_scale=overall), NVFP4)
    # Its decompressor rounds to bfloat16, so it is left only the unpacking.
    ones = dict(weight_scale=torch.ones_like(scale), weight_global_scale=torch.ones(1))
    codes = NVFP4PackedCompressor.decompress(stored | ones, NVFP4)["weight"].float()
    exact = dequantize(codes, stored["weight_scale"].float(), None, NVFP4.weights, global_scale=overall)
    return stored | dict(input_global_scale=torch.tensor([50.0])), exact


def compressed(scheme, form):
    groups = dict(group_0=scheme.model_dump(mode="json"))
    return dict(quant_method="compressed-tensors", format=form, config_groups=groups, ignore=["lm_head"])


def modelopt(algorithm, **more):
    settings = dict(quant_algo=algorithm, kv_cache_quant_algo="FP8", exclude_modules=["lm_head"]) | more
    return dict(producer=dict(name="modelopt"), quantization=settings)


CHANNEL, TENSOR, NVFP4 = (preset_name_to_scheme(name, ["Linear"]) for name in ("FP8_DYNAMIC", "FP8", "NVFP4"))
UNNAMED = {k: v for k, v in convert_hf_quant_config_format(modelopt("FP8")).items() if k != "quant_method"}
LAYOUTS = {
    "fp8-blocks": (fp8([128, 128]), blocks(128, 128)),
    "fp8-blocks-4x256-bf16": (fp8([4, 256]), blocks(4, 256, torch.bfloat16)),
    "fp8-blocks-32x32": (fp8([32, 32]), blocks(32, 32)),
    "compressed-channel": (compressed(CHANNEL, "float-quantized"), compressed_fp8(CHANNEL)),
    "compressed-tensor": (compressed(TENSOR, "float-quantized"), compressed_fp8(TENSOR)),
    "compressed-nvfp4": (compressed(NVFP4, "nvfp4-pack-quantized"), compressed_nvfp4),
    "modelopt-fp8": (UNNAMED, modelopt_fp8),
    "modelopt-blocks": (modelopt("FP8_PB_WO", group_size=128), blocks(128, 128, name="weight_scale")),
    "modelopt-nvfp4": (modelopt("NVFP4", group_size=16), modelopt_nvfp4),
}


def write_config(folder, config, quantization):
    if "quantization" in quantization:
        write_json(folder / "hf_quant_config.json", quantization)
    else:
        config = config | dict(quantization_config=quantization)
    write_json(folder / "config.json", config)


def uneven(w):
    """Give each run of 16 inputs a size of its own, so that a scale in the wrong place shows."""
    sizes = 2 ** (2 * torch.rand(w.shape[0], (w.shape[1] + 15) // 16) - 1.2)
    return w.float() * sizes.repeat_interleave(16, 1)[:, : w.shape[1]]


def in_module(module, stored):
    return {f"{module}.{name}": t.contiguous() for name, t in stored.items()}


def codecs():
    """Every code's value, and the codes of values at, and to both sides of, each tie."""
    out = {}
    for name in ("float8_e4m3fn", "float8_e5m2"):
        values = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, name)).astype(np.float32)
        finite = np.unique(values[np.isfinite(values)])
        ties = (finite[1:] + finite[:-1]) / 2
        inputs = np.concatenate([finite, ties, np.nextafter(ties, -1e9), np.nextafter(ties, 1e9)]).astype(np.float32)
        codes = inputs.astype(getattr(ml_dtypes, name)).view(np.uint8)
        arrays = dict(values=values, inputs=inputs, codes=codes)
        out |= in_module(name, {key: torch.tensor(array) for key, array in arrays.items()})
    w = uneven(torch.randn(4, 256))
    scale, codes = to_mx(w, torch.float4_e2m1fn_x2, 32)
    return out | {
        "weight": w,
        "fp8": blocks(1, 128)(w)[1],
        "mxfp4": to_dtype(codes, scale, torch.float4_e2m1fn_x2, 32, torch.float32),
        "mxfp4.bytes": torch.cat([codes.view(torch.uint8).flatten(), scale.view(torch.uint8).flatten()]),
        "nvfp4": torch.cat([modelopt_nvfp4(row[None])[1] for row in w]),
    }


def write_values(out):
    for name, (quantization, convert) in LAYOUTS.items():
        (out / name).mkdir(parents=True, exist_ok=True)
        stored, exact = convert(uneven(torch.randn(6, 272)))
        tensors = in_module("model.layers.0.mlp.up_proj", stored) | dict(expected=exact)
        save_file(tensors, out / name / "model.safetensors")
        write_config(out / name, dict(model_type="llama"), quantization)
    save_file(codecs(), out / "codecs.safetensors")


def write_models(out):
    config = decoder("llama", 144, 400, 2, 3, 1, 390, head_dim=48)
    for name, (quantization, convert) in LAYOUTS.items():

        def each(weights, convert=convert):
            stored, exact = dict(weights), dict(weights)
            for key, w in weights.items():
                if key.endswith("_proj.weight") and "layers.1.self_attn.o_proj" not in key:
                    tensors, exact[key] = convert(uneven(stored.pop(key)))
                    stored |= in_module(key.removesuffix(".weight"), tensors)
            return stored, exact

        write_case(out / name, config, [], dict(quantize=each, shards=3))
        write_config(out / name, config, quantization)


torch.manual_seed(0)
dict(values=write_values, models=write_models)[sys.argv[1]](Path(sys.argv[2]))
