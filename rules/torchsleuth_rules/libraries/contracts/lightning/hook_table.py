"""What Lightning 2 passes to each hook, and the hooks that it no longer calls."""

from __future__ import annotations

from torchsleuth_rules.libraries.contracts.lightning.heirs import Kind

_LOOPS = ("validation", "test", "predict")
# Each hook's arguments. `name?` is passed only sometimes, and `name=` by keyword.
_EVERYWHERE = {"setup": "stage=", "teardown": "stage="}
_EVENTS = {
    **{f"on_{stage}_{end}": "" for stage in ("fit", "train", *_LOOPS) for end in ("start", "end")},
    **{f"on_{stage}_epoch_{end}": "" for stage in ("train", *_LOOPS) for end in ("start", "end")},
    **{f"on_{stage}_batch_start": "batch batch_idx dataloader_idx?" for stage in _LOOPS},
    **{f"on_{stage}_batch_end": "outputs batch batch_idx dataloader_idx?" for stage in _LOOPS},
    "on_train_batch_start": "batch batch_idx",
    "on_train_batch_end": "outputs batch batch_idx",
    "on_before_backward": "loss",
    "on_after_backward": "",
    "on_before_optimizer_step": "optimizer",
    "on_before_zero_grad": "optimizer",
    "on_save_checkpoint": "checkpoint",
    "on_load_checkpoint": "checkpoint",
}
_DATA = {
    **{f"{stage}_dataloader": "" for stage in ("train", "val", "test", "predict")},
    "prepare_data": "",
    "transfer_batch_to_device": "batch device dataloader_idx",
    "on_before_batch_transfer": "batch dataloader_idx",
    "on_after_batch_transfer": "batch dataloader_idx",
}
_TRAINING = {
    **{f"{stage}_step": "batch batch_idx? dataloader_idx?" for stage in _LOOPS},
    "training_step": "batch batch_idx?",
    "configure_optimizers": "",
    "optimizer_step": "epoch batch_idx optimizer optimizer_closure",
    "optimizer_zero_grad": "epoch batch_idx optimizer",
    "lr_scheduler_step": "scheduler metric",
}
_OF_CALLBACKS = {**_EVERYWHERE, **_EVENTS, "on_exception": "exception"}

HOOKS: dict[Kind, dict[str, str]] = {
    "module": {**_EVERYWHERE, **_EVENTS, **_DATA, **_TRAINING},
    "data": {**_EVERYWHERE, **_DATA},
    "callback": {name: f"trainer pl_module {given}" for name, given in _OF_CALLBACKS.items()},
}
# Arguments that earlier releases also passed to hooks.
RETIRED = frozenset(
    {"optimizer_idx", "opt_idx", "dataloader_idx", "outputs", "unused", "hiddens"}
    | {"on_tpu", "using_native_amp", "using_lbfgs"}
)
# Removed hooks, each with its stage. Defining one raises an error.
EPOCH_ENDS = {
    "training_epoch_end": "train",
    "validation_epoch_end": "validation",
    "test_epoch_end": "test",
}
# Hooks that are silently ignored, each with its replacement.
NEVER_CALLED = {
    "training_step_end": "on_train_batch_end",
    "validation_step_end": "on_validation_batch_end",
    "test_step_end": "on_test_batch_end",
}
