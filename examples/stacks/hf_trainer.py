"""Hugging Face Trainer with Accelerate: hf_trainer.py FOLDER [fsdp] [dropout]"""

import sys

import torch
from common import STEPS, say, say_weights
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

folder, *modes = sys.argv[1:]
torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=32, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2
)
config.attention_dropout = 0.1 if "dropout" in modes else 0.0
model = LlamaForCausalLM(config)
data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (64, 8))]
arguments = TrainingArguments(
    folder,
    max_steps=STEPS,
    save_steps=2,
    per_device_train_batch_size=2,
    learning_rate=0.01,
    disable_tqdm=True,
    report_to=[],
    **{"fsdp": True, "fsdp_config": {"version": 2}} if "fsdp" in modes else {},
)
if checkpoint := get_last_checkpoint(folder):
    say("resumed")
Trainer(model, arguments, train_dataset=data).train(resume_from_checkpoint=checkpoint)
say_weights(model)
torch.distributed.destroy_process_group()
