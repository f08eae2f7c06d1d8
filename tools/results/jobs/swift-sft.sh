#!/bin/bash
# The job of ms-swift's issue 9664. Its log shows the model, full tuning, DeepSpeed and eight ranks.
# The report gives no command, so the other options are inferred.
OUTPUT_DIR=$(mktemp -d)
trap 'rm -rf "$OUTPUT_DIR"' EXIT

MASTER_PORT=29612 NPROC_PER_NODE=${RANKS:-8} swift sft \
    --model Qwen/Qwen3.5-35B-A3B \
    --tuner_type full \
    --dataset chats.jsonl \
    --sequence_parallel_size 2 \
    --deepspeed zero3 \
    --padding_free true \
    --attn_impl flash_attn \
    --gradient_accumulation_steps 1 \
    --max_steps 1 \
    --save_strategy no \
    --report_to none \
    --output_dir "$OUTPUT_DIR"
