"""The fused cells behind LSTM and GRU. A workspace carries the gates from forward to backward."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias.to(gates.dtype)


def lstm(
    of_input: Tensor,
    of_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    take, keep, new, show = (_biased(of_input, input_bias) + _biased(of_hidden, hidden_bias)).chunk(
        4, 1
    )
    take, keep, new, show = take.sigmoid(), keep.sigmoid(), new.tanh(), show.sigmoid()
    next_cell = keep * cell + take * new
    return show * next_cell.tanh(), next_cell, torch.cat([take, keep, new, show], 1)


def lstm_backward(
    to_hidden: Tensor | None,
    to_cell: Tensor | None,
    cell: Tensor,
    next_cell: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    take, keep, new, show = workspace.chunk(4, 1)
    squashed = next_cell.tanh()
    to_hidden = torch.zeros_like(cell) if to_hidden is None else to_hidden
    total = to_hidden * show * (1 - squashed.square()) + (0 if to_cell is None else to_cell)
    to_gates = torch.cat(
        [
            total * new * take * (1 - take),
            total * cell * keep * (1 - keep),
            total * take * (1 - new.square()),
            to_hidden * squashed * show * (1 - show),
        ],
        1,
    )
    return to_gates, total * keep, to_gates.sum(0) if has_bias else None


def gru(
    of_input: Tensor,
    of_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    given, held = (
        _biased(of_input, input_bias).chunk(3, 1),
        _biased(of_hidden, hidden_bias).chunk(3, 1),
    )
    reset, keep = (given[0] + held[0]).sigmoid(), (given[1] + held[1]).sigmoid()
    new = (given[2] + reset * held[2]).tanh()
    return new + keep * (hidden - new), torch.cat([reset, keep, new, hidden, held[2]], 1)


def gru_backward(gradient: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, keep, new, hidden, held = workspace.chunk(5, 1)
    to_new = gradient * (1 - keep) * (1 - new.square())
    to_both = [to_new * held * reset * (1 - reset), gradient * (hidden - new) * keep * (1 - keep)]
    to_gates = torch.cat([*to_both, to_new], 1), torch.cat([*to_both, to_new * reset], 1)
    return *to_gates, gradient * keep, *(gates.sum(0) if has_bias else None for gates in to_gates)


TABLE: dict[str, Callable[..., Any]] = {
    "aten::_thnn_fused_lstm_cell": lstm,
    "aten::_thnn_fused_lstm_cell_backward_impl": lstm_backward,
    "aten::_thnn_fused_gru_cell": gru,
    "aten::_thnn_fused_gru_cell_backward": gru_backward,
}
