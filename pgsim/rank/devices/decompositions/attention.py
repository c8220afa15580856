"""Flash and memory-efficient attention, for scripts that insist on one of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pgsim.rank.devices.decompositions.unsimulated import Unsimulated
from pgsim.vendors.simulated import MOST_BYTES_WITH_VALUES, is_full_size

# The memory-efficient kernel pads its log-sum-exp to this, and its callers rely on that.
_ROW_ALIGNMENT = 32


def lacks_values(query: Tensor, scores: int) -> bool:
    """Then attention takes only the memory of its results, as the fused kernel does."""
    return is_full_size() and max(4 * scores, query.nbytes) > MOST_BYTES_WITH_VALUES


@dataclass(frozen=True)
class Attention:
    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    diagonal: int | None
    """Of the causal mask."""
    scale: float | None
    dropout: float
    seed: Tensor

    def forward(self) -> tuple[Tensor, Tensor]:
        if self._lacks_values:
            rows = self.query.shape[:-1]
            output = self.query.new_ones(rows[0], rows[2], rows[1], self.value.size(-1))
            return output.transpose(1, 2), self.query.new_ones(rows, dtype=torch.float32)
        scores = self._scores()
        totals = scores.logsumexp(-1)
        weights = self._weights(scores, totals) * self._kept(scores)
        return (weights @ self._for_all_heads(self.value)).to(self.query.dtype), totals

    def backward(self, gradient: Tensor, output: Tensor, totals: Tensor) -> list[Tensor]:
        """Goes by the given output and totals, which ring attention merges from several calls."""
        if self._lacks_values:
            scores = self.query.new_ones(()).expand(*self.query.shape[:-1], self.key.size(2))
            return [*map(torch.ones_like, (self.query, self.key, self.value)), scores]
        gradient, scores = gradient.float(), self._scores()
        weights, kept = self._weights(scores, totals[..., : scores.size(-2)]), self._kept(scores)
        to_weights = gradient @ self._for_all_heads(self.value).mT * kept
        to_scores = weights * (to_weights - (gradient * output).sum(-1, keepdim=True))
        results = [
            to_scores @ self._for_all_heads(self.key) * self._scale,
            self._for_own_heads(to_scores.mT @ self.query.float() * self._scale),
            self._for_own_heads((weights * kept).mT @ gradient),
            to_scores,
        ]
        return [result.to(self.query.dtype) for result in results]

    @property
    def _lacks_values(self) -> bool:
        return lacks_values(self.query, self.query.shape[:-1].numel() * self.key.size(2))

    @property
    def _scale(self) -> float:
        return 1 / math.sqrt(self.query.size(-1)) if self.scale is None else self.scale

    def _for_all_heads(self, shared: Tensor) -> Tensor:
        return shared.float().repeat_interleave(self.query.size(1) // shared.size(1), 1)

    def _for_own_heads(self, gradient: Tensor) -> Tensor:
        return gradient.unflatten(1, (self.key.size(1), -1)).sum(2)  # type: ignore[no-any-return, no-untyped-call]

    def _scores(self) -> Tensor:
        scores = self.query.float() @ self._for_all_heads(self.key).mT * self._scale
        if self.bias is not None:
            scores = scores + self.bias
        if self.diagonal is None:
            return scores
        future = scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(self.diagonal + 1)
        return scores.masked_fill(future, -math.inf)

    def _weights(self, scores: Tensor, totals: Tensor) -> Tensor:
        """A row that is all masked gets zeros."""
        return (scores - totals.masked_fill(totals.isneginf(), 0).unsqueeze(-1)).exp()

    def _kept(self, scores: Tensor) -> Tensor | float:
        if not self.dropout:
            return 1
        generator = torch.Generator(scores.device).manual_seed(int(self.seed))
        kept = torch.empty_like(scores).bernoulli_(1 - self.dropout, generator=generator)
        return kept / ((1 - self.dropout) or 1)


def draw_seed(query: Tensor, dropout: float) -> Tensor:
    """From the device's generator, but on the host, so that backward need not wait for it."""
    if not dropout:
        return torch.tensor(0, device="cpu")
    if torch.cuda.is_current_stream_capturing():
        raise Unsimulated("dropout in a graph")
    generator = torch.cuda.default_generators[query.device.index]
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return torch.tensor(hash((generator.initial_seed(), offset)) % 2**63, device="cpu")


def flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0,
    is_causal: bool = False,
    _: bool = False,
    *,
    scale: float | None = None,
) -> tuple[object, ...]:
    seed, diagonal = draw_seed(query, dropout), key.size(2) - query.size(2) if is_causal else None
    results = Attention(query, key, value, None, diagonal, scale, dropout, seed).forward()
    return *results, None, None, query.size(2), key.size(2), seed, seed.clone(), query.new_empty(0)


def flash_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    totals: Tensor,
    *rest: Any,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    dropout, is_causal, seed, _ = rest[-4:]
    diagonal = key.size(2) - query.size(2) if is_causal else None
    attention = Attention(query, key, value, None, diagonal, scale, dropout, seed)
    return tuple(attention.backward(gradient, output, totals)[:3])


def efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    _: bool,
    dropout: float = 0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    seed, diagonal = draw_seed(query, dropout), 0 if is_causal else None
    output, totals = Attention(query, key, value, bias, diagonal, scale, dropout, seed).forward()
    padded = torch.nn.functional.pad(totals, (0, -query.size(2) % _ROW_ALIGNMENT))
    return output, padded, seed, seed.clone()


def efficient_backward(
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None,
    output: Tensor,
    totals: Tensor,
    seed: Tensor,
    _: Tensor,
    dropout: float,
    wanted: list[bool],
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Tensor | None, ...]:
    attention = Attention(query, key, value, bias, 0 if is_causal else None, scale, dropout, seed)
    *results, to_bias = attention.backward(gradient, output, totals)
    return *results, to_bias if bias is not None and wanted[3] else None


TABLE: dict[str, Callable[..., Any]] = {
    "aten::_scaled_dot_product_flash_attention": flash,
    "aten::_scaled_dot_product_flash_attention_backward": flash_backward,
    "aten::_scaled_dot_product_efficient_attention": efficient,
    "aten::_scaled_dot_product_efficient_attention_backward": efficient_backward,
}
