"""Flash attention over sequences that are packed end to end, as `varlen_attn` asks for.

The sequences are padded to the longest. Their bounds stay on the device, so a graph can hold this.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pgsim.rank.devices.decompositions.attention import Attention, draw_seed, lacks_values
from pgsim.rank.devices.decompositions.unsimulated import Unsimulated

# Sequences are taken together for as long as they have no more scores than this.
_SCORES_AT_ONCE = 1 << 24


class _Rows:
    """Where some sequences lie among the rows of a packed tensor."""

    def __init__(self, starts: Tensor, lengths: Tensor, longest: int, total: int) -> None:
        self.lengths = lengths.unsqueeze(1)
        self.places = torch.arange(longest, device=starts.device)
        self.is_real = self.places < self.lengths
        # Padding stands for one spare row at the end.
        self._index = (starts.unsqueeze(1) + self.places).masked_fill(~self.is_real, total)

    def pad(self, packed: Tensor) -> Tensor:
        """From (row, head, ...) to (sequence, head, place, ...)."""
        with_spare = torch.cat([packed, packed.new_zeros(1, *packed.shape[1:])])
        return with_spare[self._index].transpose(1, 2)

    def pack_into(self, with_spare: Tensor, padded: Tensor) -> None:
        with_spare.index_copy_(0, self._index.flatten(), padded.transpose(1, 2).flatten(0, 1))


def _room_for(packed: Tensor) -> Tensor:
    return packed.new_zeros(packed.size(0) + 1, *packed.shape[1:])


@dataclass(frozen=True)
class _Packed:
    query: Tensor
    key: Tensor
    value: Tensor
    query_bounds: Tensor
    key_bounds: Tensor
    longest_query: int
    longest_key: int
    dropout: float
    is_causal: bool
    seed: Tensor
    scale: float | None = None
    window_size_left: int | None = None
    window_size_right: int | None = None
    seqused_k: Tensor | None = None

    def __post_init__(self) -> None:
        if self.query_bounds is None:
            raise Unsimulated("sequences that are not packed")
        if self.query.dtype not in (torch.float16, torch.bfloat16):
            raise RuntimeError(f"flash attention takes only fp16 and bf16, not {self.query.dtype}")
        if {self.query_bounds.dtype, self.key_bounds.dtype} != {torch.int32}:
            raise RuntimeError("flash attention takes only int32 for the sequences' bounds")

    def forward(self) -> tuple[Tensor, Tensor]:
        rows, heads, _ = self.query.shape
        if self._lacks_values:
            output = self.query.new_ones(rows, heads, self.value.size(-1))
            return output, self.query.new_ones(heads, rows, dtype=torch.float32)
        output = self.query.new_zeros(rows + 1, heads, self.value.size(-1))
        totals = self.query.new_zeros(rows + 1, heads, dtype=torch.float32)
        for attention, queries, _keys in self._parts():
            for whole, part in zip((output, totals), attention.forward(), strict=True):
                queries.pack_into(whole, part)
        return output[:-1], totals[:-1].T.contiguous()

    def backward(self, gradient: Tensor, output: Tensor, totals: Tensor) -> tuple[Tensor, ...]:
        if self._lacks_values:
            return tuple(map(torch.ones_like, (self.query, self.key, self.value)))
        results = [_room_for(given) for given in (self.query, self.key, self.value)]
        for attention, queries, keys in self._parts():
            parts = attention.backward(*map(queries.pad, (gradient, output, totals.T)))[:3]
            for rows, whole, part in zip((queries, keys, keys), results, parts, strict=True):
                rows.pack_into(whole, part)
        return tuple(whole[:-1] for whole in results)

    @property
    def _lacks_values(self) -> bool:
        return lacks_values(self.query, self.query.size(1) * self.longest_query * self.longest_key)

    def _parts(self) -> Iterator[tuple[Attention, _Rows, _Rows]]:
        query_lengths = self.query_bounds.diff()
        key_lengths = self.key_bounds.diff() if self.seqused_k is None else self.seqused_k
        scores = self.query.size(1) * self.longest_query * self.longest_key
        count = max(_SCORES_AT_ONCE // max(scores, 1), 1)
        for first in range(0, len(query_lengths), count):
            some = slice(first, min(first + count, len(query_lengths)))
            queries = _Rows(
                self.query_bounds[some], query_lengths[some], self.longest_query, len(self.query)
            )
            keys = _Rows(self.key_bounds[some], key_lengths[some], self.longest_key, len(self.key))
            padded = queries.pad(self.query), keys.pad(self.key), keys.pad(self.value)
            seed = self.seed ^ first if self.dropout else self.seed
            bias = self._bias(queries, keys)
            yield Attention(*padded, bias, None, self.scale, self.dropout, seed), queries, keys

    def _bias(self, queries: _Rows, keys: _Rows) -> Tensor:
        # A sequence's last query stands at its last key.
        ahead = keys.places - (queries.places + keys.lengths - queries.lengths).unsqueeze(2)
        is_seen = queries.is_real.unsqueeze(2) & keys.is_real.unsqueeze(1)
        left, right = self.window_size_left, 0 if self.is_causal else self.window_size_right
        if left is not None and left >= 0:
            is_seen &= ahead >= -left
        if right is not None and right >= 0:
            is_seen &= ahead <= right
        bias = torch.zeros_like(is_seen, dtype=torch.float32)
        return bias.masked_fill(~is_seen, -math.inf).unsqueeze(1)


def _without_unsimulated(options: dict[str, Any]) -> dict[str, Any]:
    for name in ("alibi_slopes", "block_table", "grad_logsumexp"):
        if options.pop(name, None) is not None:
            raise Unsimulated(name)
    options.pop("num_splits", None)  # It only divides the work.
    return options


def forward(*arguments: Any, **options: Any) -> tuple[Tensor, ...]:
    query, *others, dropout, is_causal, wants_debug_mask = arguments
    if wants_debug_mask:
        raise Unsimulated("return_debug_mask")
    seed = draw_seed(query, dropout)
    given: tuple[Any, ...] = (query, *others, dropout, is_causal, seed)
    results = _Packed(*given, **_without_unsimulated(options)).forward()
    return *results, seed, seed.clone(), query.new_empty(0)


def forward_into(out: Tensor, *arguments: Any, **options: Any) -> Tensor:
    output, totals, *_ = forward(*arguments, **options)
    out.copy_(output)
    return totals


def backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    totals: Tensor,
    *rest: Any,
    **options: Any,
) -> tuple[Tensor, ...]:
    packed = _Packed(query, key, value, *rest[:-1], **_without_unsimulated(options))
    return packed.backward(gradient, output, totals)


TABLE: dict[str, Callable[..., Any]] = {
    "aten::_flash_attention_forward": forward,
    "aten::_flash_attention_forward_no_dropout_inplace": forward_into,
    "aten::_flash_attention_backward": backward,
}
