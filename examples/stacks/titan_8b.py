"""torchtitan's own Llama 3 8B on made-up text, for `--module titan_8b --config eight_billion`."""

from titan_debug import on_made_up_text
from torchtitan.trainer import Trainer
from torchtitan_recipes.models.llama3 import llama3_8b


def eight_billion() -> Trainer.Config:
    return on_made_up_text(llama3_8b(seq_len=8192), range(500, 2000))
