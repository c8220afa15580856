"""torchtitan's debug Llama, for `-m torchtitan.train --module titan_debug --config tiny`.

Its tokenizer and text are not in the wheel, so tiny ones are written to the `--output-dir`.
"""

import dataclasses
import json
import random
import sys
from pathlib import Path

from common import RANK, STEPS, say, say_weights
from tokenizers import Tokenizer, models, pre_tokenizers
from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.components.data.sources import IndexedJsonlSource
from torchtitan.trainer import Trainer
from torchtitan_recipes.tests.models.llama3 import llama3_debugmodel

WORDS = [f"w{number}" for number in range(100)]


def write_assets(folder: Path, words: range) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    special = {"bos_token": "<s>", "eos_token": "</s>"}
    vocabulary = {word: number for number, word in enumerate([*special.values(), *WORDS])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token=WORDS[0]))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(special))
    dice = random.Random(0)
    texts = (" ".join(dice.choices(WORDS, k=dice.choice(words))) for _ in range(200))
    (folder / "text.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))


class TellingTrainer(Trainer):
    """It only adds the lines that every recipe prints."""

    @dataclasses.dataclass(kw_only=True, slots=True)
    class Config(Trainer.Config):
        pass

    def microbatch_generator(self, loader):
        if done := self.engine.num_completed_steps:
            say(f"resumed after step {done}")
        return super().microbatch_generator(loader)

    def train(self) -> None:
        super().train()
        say_weights(self.engine.model_parts[0])


def on_made_up_text(config: Trainer.Config, words: range) -> Trainer.Config:
    """`words` has the lengths of the documents."""
    assets = Path(sys.argv[sys.argv.index("--output-dir") + 1], f"assets-{RANK}")
    write_assets(assets, words)
    config.hf_assets_path = str(assets)
    packing = config.dataloader.dataset
    source = IndexedJsonlSource.Config(patterns=(str(assets / "text.jsonl"),))
    text = dataclasses.replace(packing.dataset, source=source)
    config.dataloader.dataset = dataclasses.replace(packing, dataset=text)
    config.training.steps = STEPS
    return config


def tiny() -> Trainer.Config:
    config = on_made_up_text(llama3_debugmodel(seq_len=16), range(10, 31))
    config.debug.seed = 0
    config.checkpointer = CheckpointManager.Config(interval=2)
    fields = (field.name for field in dataclasses.fields(config) if field.init)
    return TellingTrainer.Config(**{name: getattr(config, name) for name in fields})
