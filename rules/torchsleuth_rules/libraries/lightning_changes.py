"""What Lightning has removed. `contracts` covers its hooks and the Trainer's `gpus`."""

from __future__ import annotations

from torchsleuth_rules.libraries.api_changes import keywords, renamed

_OLD = "pytorch_lightning"
_TRAINERS = (f"{_OLD}.Trainer", "lightning.Trainer", "lightning.pytorch.Trainer")

LIGHTNING_CHANGES = (
    *keywords(_TRAINERS, "reload_dataloaders_every_epoch~reload_dataloaders_every_n_epochs", "1.6"),
    *keywords(
        _TRAINERS,
        "progress_bar_refresh_rate~enable_progress_bar weights_summary~enable_model_summary "
        "checkpoint_callback~enable_checkpointing flush_logs_every_n_steps= log_gpu_memory= "
        "terminate_on_nan=detect_anomaly stochastic_weight_avg~StochasticWeightAveraging",
        "1.7",
    ),
    *keywords(_TRAINERS, "weights_save_path~default_root_dir", "1.8"),
    *keywords(
        _TRAINERS,
        "num_processes~devices tpu_cores~devices auto_select_gpus~devices amp_backend~precision "
        "amp_level~precision auto_lr_find~Tuner.lr_find resume_from_checkpoint~ckpt_path "
        "auto_scale_batch_size~Tuner.scale_batch_size track_grad_norm~on_before_optimizer_step "
        "replace_sampler_ddp=use_distributed_sampler move_metrics_to_cpu= "
        "multiple_trainloader_mode~CombinedLoader",
        "2.0",
    ),
    *renamed(_OLD, f"loggers.TestTubeLogger~{_OLD}.loggers.TensorBoardLogger", removed="1.7"),
    *renamed(
        _OLD,
        f"core.lightning.LightningModule={_OLD}.LightningModule "
        f"callbacks.base.Callback={_OLD}.Callback "
        f"utilities.cli.LightningCLI~{_OLD}.cli.LightningCLI",
        removed="1.9",
    ),
    *renamed(
        _OLD,
        f"utilities.seed.seed_everything={_OLD}.seed_everything "
        f"utilities.distributed.rank_zero_only={_OLD}.utilities.rank_zero_only "
        f"plugins.DDPPlugin~{_OLD}.strategies.DDPStrategy "
        f"Trainer.add_argparse_args~{_OLD}.cli.LightningCLI "
        f"Trainer.from_argparse_args~{_OLD}.cli.LightningCLI",
        removed="2.0",
    ),
)
