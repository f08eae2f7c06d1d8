#!/bin/bash
# The command of verl's report "Qwen3.5 FSDP SFT Bug". The report leaves its variables and its model's size open.
RANKS=${RANKS:-8}
MODEL_PATH=Qwen/Qwen3.5-9B TRAIN_FILES=chats.parquet VAL_FILES=chats.parquet OUTPUT_DIR=$(mktemp -d)
TRAIN_MAX_LEN=2048 MICRO_BATCH_SIZE_PER_GPU=1 TRAIN_BATCH_SIZE=16 EPOCH=1 SAVE_FREQ=-1 LR=1e-5 WARMUP_RATIO=0.1
PROJECT_NAME=sft EXPERIMENT_NAME=qwen35
export WANDB_MODE=disabled PET_MASTER_PORT=29611
trap 'rm -rf "$OUTPUT_DIR"' EXIT

torchrun --nproc_per_node=$RANKS --nnodes=1 -m verl.trainer.sft_trainer \
    data.train_files=${TRAIN_FILES} \
    data.val_files=${VAL_FILES} \
    data.messages_key=messages \
    data.max_length=${TRAIN_MAX_LEN} \
    data.max_token_len_per_gpu=${TRAIN_MAX_LEN} \
    data.micro_batch_size_per_gpu=${MICRO_BATCH_SIZE_PER_GPU} \
    data.train_batch_size=${TRAIN_BATCH_SIZE} \
    data.num_workers=8 \
    model.path=${MODEL_PATH} \
    model.enable_gradient_checkpointing=True \
    model.use_liger=False \
    trainer.total_epochs=${EPOCH} \
    trainer.save_freq=${SAVE_FREQ} \
    +trainer.val_freq=-1 \
    trainer.default_hdfs_dir=null \
    trainer.default_local_dir=${OUTPUT_DIR} \
    trainer.project_name=${PROJECT_NAME} \
    trainer.experiment_name=${EXPERIMENT_NAME} \
    trainer.logger='["console","wandb"]' \
    optim.lr=${LR} \
    optim.lr_warmup_steps_ratio=${WARMUP_RATIO} \
    optim.weight_decay=0.01 \
    data.ignore_input_ids_mismatch=True \
    optim.lr_scheduler_type=cosine \
    optim.betas='[0.9,0.999]' \
    optim.clip_grad=1.0 \
    optim.min_lr_ratio=0 \
    model=hf_model \
    engine.strategy=fsdp2 \
    engine.fsdp_size=$RANKS \
    engine.model_dtype=bfloat16 \
    +engine.wrap_policy.transformer_layer_cls_to_wrap='[Qwen3_5DecoderLayer,Qwen3_5VisionBlock]'
