"""torch_npu's fused operators, by the formulas in its documentation.

They are made of ATen's operators, so autograd finds their gradients. Like CANN's kernels they
compute in float32.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_NO_LIMIT = 2**31 - 1
_MASK_AS_GIVEN, _WHOLE_MASK, _CAUSAL_FROM_START, _CAUSAL_FROM_END, _BAND = range(5)
# CANN repeats each of the softmax's statistics this many times.
_STATISTIC_WIDTH = 8


class NotSimulatedError(NotImplementedError):
    """Its text names the form of the call."""


def _require_usual_type(function: str, tensor: Tensor) -> None:
    if tensor.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        raise RuntimeError(
            f"call {function} failed, detail:EZ1001: {tensor.dtype} is not supported"
        )


def rms_norm(data: Tensor, gamma: Tensor, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    _require_usual_type("aclnnRmsNorm", data)
    wide = data.float()
    inverse = (wide.square().mean(tuple(range(-gamma.dim(), 0)), keepdim=True) + epsilon).rsqrt()
    return (wide * inverse * gamma.float()).to(data.dtype), inverse.detach()


def swiglu(data: Tensor, dim: int = -1) -> Tensor:
    _require_usual_type("aclnnSwiGlu", data)
    if data.shape[dim] % 2:
        raise RuntimeError(f"call aclnnSwiGlu failed, detail:EZ1001: dim {dim} has an odd size")
    gate, values = data.float().chunk(2, dim)
    return (functional.silu(gate) * values).to(data.dtype)


def rotary_mul(
    data: Tensor, cos: Tensor, sin: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    _require_usual_type("aclnnRotaryPositionEmbedding", data)
    wide = data.float()
    if rotate is not None:
        turned = wide @ rotate.float()
    elif rotary_mode == "half":
        first, second = wide.chunk(2, -1)
        turned = torch.cat([-second, first], -1)
    elif rotary_mode == "interleave":
        turned = torch.stack([-wide[..., 1::2], wide[..., ::2]], -1).flatten(-2)
    else:
        raise RuntimeError(f"rotary_mode is {rotary_mode!r}; expected half or interleave")
    return (wide * cos.float() + turned * sin.float()).to(data.dtype)


def cross_entropy_loss(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    lse_square_scale_for_zloss: float = 0.0,
    return_zloss: bool = False,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    _require_usual_type("aclnnCrossEntropyLoss", logits)
    if return_zloss or lse_square_scale_for_zloss:
        raise NotSimulatedError("npu_cross_entropy_loss with a z-loss")
    logs = logits.float().log_softmax(-1)
    loss = functional.cross_entropy(
        logs,
        target,
        weight,
        ignore_index=ignore_index,
        reduction=reduction,
        label_smoothing=label_smoothing,
    )
    kept = logs.detach().to(logits.dtype)
    return loss.reshape(-1).to(logits.dtype), kept, logits.new_empty(0), logits.new_empty(0)


def fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    head_num: int,
    input_layout: str,
    pse: Tensor | None = None,
    padding_mask: Tensor | None = None,
    atten_mask: Tensor | None = None,
    scale: float = 1.0,
    keep_prob: float = 1.0,
    pre_tockens: int = _NO_LIMIT,
    next_tockens: int = _NO_LIMIT,
    inner_precise: int = 0,
    prefix: Sequence[int] | None = None,
    actual_seq_qlen: Sequence[int] | None = None,
    actual_seq_kvlen: Sequence[int] | None = None,
    sparse_mode: int = _MASK_AS_GIVEN,
    gen_mask_parallel: bool = True,
    sync: bool = False,
    softmax_layout: str = "",
    sink: Tensor | None = None,
    dropout_mask: Tensor | None = None,
    seed: int = 0,
    offset: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor, int, int, int]:
    _require_usual_type("aclnnFlashAttentionScore", query)
    layout = input_layout.upper()
    if (
        sparse_mode > _BAND
        or sink is not None
        or dropout_mask is not None
        or (layout == "TND" and pse is not None)
    ):
        raise NotSimulatedError(
            "npu_fusion_attention with a prefix, a sink, a dropout mask or packed pse"
        )

    def attend(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """In the layout BNSD."""
        k, v = (part.float().repeat_interleave(q.shape[1] // k.shape[1], 1) for part in (k, v))
        scores = q.float() @ k.mT
        scores = (scores if pse is None else scores + pse.float()) * scale
        if atten_mask is not None:
            hidden = _hidden(
                atten_mask,
                scores.shape[-2],
                scores.shape[-1],
                sparse_mode,
                pre_tockens,
                next_tockens,
            )
            scores = scores.masked_fill(hidden, -math.inf)
        # A row that sees no key gives zeros.
        largest = scores.detach().amax(-1, keepdim=True).nan_to_num(neginf=0)
        weights = (scores - largest).exp()
        total = weights.sum(-1, keepdim=True)
        weights = functional.dropout(weights / total.masked_fill(total == 0, 1), 1 - keep_prob)
        return (weights @ v).to(q.dtype), largest, total.detach()

    if layout == "TND":
        if not actual_seq_qlen or not actual_seq_kvlen:
            raise RuntimeError("the layout TND needs actual_seq_qlen and actual_seq_kvlen")
        ends = (actual_seq_qlen, actual_seq_kvlen, actual_seq_kvlen)
        pieces = (
            t.transpose(0, 1)[None].tensor_split(list(e), 2)[:-1]
            for t, e in zip((query, key, value), ends, strict=True)
        )
        results = [attend(*parts) for parts in zip(*pieces, strict=True) if parts[0].shape[2]]
        output, *statistics = (
            torch.cat(parts, 2)[0].transpose(0, 1) for parts in zip(*results, strict=True)
        )
        if softmax_layout != "TND":
            # The shape is still TND, but each sequence's values lie head by head.
            statistics = [
                torch.cat([r[i].flatten() for r in results]).view(statistics[0].shape)
                for i in (1, 2)
            ]
    else:
        output, *statistics = attend(*_as_bnsd(query, key, value, head_num, layout))
        output = _from_bnsd(output, layout)
    largest, total = (s.expand(*s.shape[:-1], _STATISTIC_WIDTH).contiguous() for s in statistics)
    return output.contiguous(), largest, total, query.new_empty(0), 0, 0, 0


def _hidden(mask: Tensor, rows: int, columns: int, mode: int, before: int, after: int) -> Tensor:
    """In the causal and band modes the mask that is given is only a pattern."""
    if mode in (_MASK_AS_GIVEN, _WHOLE_MASK):
        return mask[..., :rows, :columns].bool()
    diagonal = 0 if mode == _CAUSAL_FROM_START else columns - rows
    before, after = (before, after) if mode == _BAND else (_NO_LIMIT, 0)
    row, column = (torch.arange(size, device=mask.device) for size in (rows, columns))
    ahead = column - row[:, None] - diagonal
    return (ahead > after) | (ahead < -before)


def _as_bnsd(query: Tensor, key: Tensor, value: Tensor, heads: int, layout: str) -> list[Tensor]:
    parts = [query, key, value]
    if layout in ("BSH", "SBH"):
        key_heads = key.shape[-1] // (query.shape[-1] // heads)
        parts = [
            torch.unflatten(part, -1, (count, -1))
            for part, count in zip(parts, (heads, key_heads, key_heads), strict=True)
        ]
    orders = {"BNSD": (0, 1, 2, 3), "BSND": (0, 2, 1, 3), "BSH": (0, 2, 1, 3), "SBH": (1, 2, 0, 3)}
    if layout not in orders:
        raise RuntimeError(f"input_layout is {layout!r}; expected BSH, SBH, BSND, BNSD or TND")
    return [part.permute(orders[layout]) for part in parts]


def _from_bnsd(output: Tensor, layout: str) -> Tensor:
    if layout == "BNSD":
        return output
    output = output.permute(2, 0, 1, 3) if layout == "SBH" else output.transpose(1, 2)
    return output if layout == "BSND" else output.flatten(-2)


TABLE: dict[str, Callable[..., Any]] = {
    "npu_rms_norm": rms_norm,
    "npu_swiglu": swiglu,
    "npu_rotary_mul": rotary_mul,
    "npu_cross_entropy_loss": cross_entropy_loss,
    "npu_fusion_attention": fusion_attention,
}
