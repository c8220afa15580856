"""The parts of SyncBatchNorm. Statistics are in float32 or wider, as on a device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _other_dims(data: Tensor) -> list[int]:
    return [0, *range(2, data.dim())]


def _by_channel(values: Tensor, data: Tensor) -> Tensor:
    return values.reshape(-1, *[1] * (data.dim() - 2))


def stats(data: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_widened(data), _other_dims(data), correction=0)
    return mean, (variance + eps).rsqrt()


def gather_stats_with_counts(
    data: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    counts = counts.to(means.dtype)
    total = counts.sum()
    shares = (counts / total).unsqueeze(1)
    mean = (means * shares).sum(0)
    variance = ((inverse_deviations.pow(-2) - eps + (means - mean).square()) * shares).sum(0)
    for running, now in ((running_mean, mean), (running_variance, variance * total / (total - 1))):
        if running is not None:
            running.copy_(torch.lerp(running.to(now.dtype), now, momentum))
    return mean, (variance + eps).rsqrt()


def gather_stats(data: Tensor, means: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    arguments: list[Any] = [*rest[:-1], means.new_full([len(means)], rest[-1])]
    return gather_stats_with_counts(data, means, *arguments)


def normalise(
    data: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    inverse_deviation: Tensor,
    eps: float,
) -> Tensor:
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    result = (data - _by_channel(mean, data)) * _by_channel(scale, data)
    return (result if bias is None else result + _by_channel(bias, data)).to(data.dtype)


def backward_reduce(
    gradient: Tensor,
    data: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    *_: bool,
) -> tuple[Tensor, ...]:
    total = _widened(gradient).sum(_other_dims(data))
    weighted = (gradient * (data - _by_channel(mean, data))).sum(_other_dims(data))
    dtype = total.dtype if weight is None else weight.dtype
    return total, weighted, (weighted * inverse_deviation).to(dtype), total.to(dtype, copy=True)


def backward_elementwise(
    gradient: Tensor,
    data: Tensor,
    mean: Tensor,
    inverse_deviation: Tensor,
    weight: Tensor | None,
    total: Tensor,
    weighted: Tensor,
    counts: Tensor,
) -> Tensor:
    count = counts.sum()
    slope = _by_channel(weighted / count * inverse_deviation.square(), data)
    centred = gradient - _by_channel(total / count, data) - (data - _by_channel(mean, data)) * slope
    scale = inverse_deviation if weight is None else inverse_deviation * weight
    return (centred * _by_channel(scale, data)).to(data.dtype)


TABLE: dict[str, Callable[..., Any]] = {
    "aten::batch_norm_stats": stats,
    "aten::batch_norm_gather_stats": gather_stats,
    "aten::batch_norm_gather_stats_with_counts": gather_stats_with_counts,
    "aten::batch_norm_elemt": normalise,
    "aten::batch_norm_backward_reduce": backward_reduce,
    "aten::batch_norm_backward_elemt": backward_elementwise,
}
