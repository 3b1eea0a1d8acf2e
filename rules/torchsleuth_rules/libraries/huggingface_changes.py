"""What transformers, TRL and PEFT have removed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from torchsleuth_rules.libraries.api_changes import Change, keywords, renamed

_TRAINERS = ("transformers.Trainer", "transformers.Seq2SeqTrainer")
_ARGUMENTS = ("transformers.TrainingArguments", "transformers.Seq2SeqTrainingArguments")
_CONFIGS = ("trl.SFTConfig", "trl.DPOConfig", "trl.GRPOConfig", "trl.RewardConfig")


def _of_arguments(pairs: str, removed: str, caveat: str = "") -> Iterator[Change]:
    """Changes to `TrainingArguments`, which TRL's configs inherit from transformers."""
    for change in keywords((*_ARGUMENTS, *_CONFIGS), pairs, removed):
        yield replace(change, decided_by="transformers", caveat=caveat)


def _moved(method: str, pairs: str) -> Iterator[Change]:
    for change in keywords([f"trl.{method}Trainer"], pairs, "0.13"):
        yield replace(change, moved_to=f"trl.{method}Config")


HUGGING_FACE_CHANGES = (
    *renamed("transformers", "AdamW~torch.optim.AdamW", removed="4.50"),
    *renamed(
        "transformers",
        "WarmupLinearSchedule~transformers.get_linear_schedule_with_warmup",
        removed="2.2",
    ),
    *renamed("transformers", "AutoModelWithLMHead~transformers.AutoModelForCausalLM", "3.0", "5.0"),
    *_of_arguments("evaluation_strategy=eval_strategy", "4.51"),
    *_of_arguments(
        "no_cuda=use_cpu overwrite_output_dir= "
        "per_gpu_train_batch_size=per_device_train_batch_size "
        "per_gpu_eval_batch_size=per_device_eval_batch_size",
        "5.0",
    ),
    *_of_arguments("warmup_ratio=warmup_steps", "5.15", "it is below 1, and so is read as a share"),
    *_of_arguments("logging_dir=", "5.15", "the logs may go to the default folder"),
    *keywords(_TRAINERS, "tokenizer=processing_class", "5.0"),
    *keywords(["trl.SFTTrainer", "trl.DPOTrainer"], "tokenizer=processing_class", "0.16"),
    *keywords(["trl.SFTConfig"], "max_seq_length=max_length", "0.20"),
    *_moved(
        "SFT",
        "dataset_text_field=dataset_text_field max_seq_length=max_length packing=packing "
        "dataset_num_proc=dataset_num_proc dataset_kwargs=dataset_kwargs",
    ),
    *_moved("DPO", "beta=beta max_length=max_length loss_type=loss_type"),
    *renamed("trl", "DataCollatorForCompletionOnlyLM~completion_only_loss", removed="0.20"),
    *renamed(
        "peft",
        "prepare_model_for_int8_training=peft.prepare_model_for_kbit_training",
        removed="0.10",
    ),
)
