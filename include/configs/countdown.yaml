description: Reach a target from a few numbers with + - * / and brackets.
schedule: "0 1 * * *"
time_limit_hours: 20

tasks:
  train: {path: Jiayi-Pan/Countdown-Tasks-3to4, rows: [0, 320000]}
  held_out:
    test: {path: Jiayi-Pan/Countdown-Tasks-3to4, rows: [320000, 327680]}
  columns: {question: [], answer: [], nums: [numbers], target: []}
  convert: trinity_ops.benchmarks.countdown.as_task

success: {verifier: countdown, format: answer_tags, metric: score}

# The published training reward goes from 0.07 to 0.67.
checks:
  - {measure: critic/score/mean, steps: [-50, -1], at_least: 0.35, applies: as_written}
  - {measure: gain, at_least: 0.1, applies: as_written}

trinity:
  algorithm:
    algorithm_type: ppo
    repeat_times: 5
    optimizer: {lr: 1e-6}
  model:
    model_path: Qwen/Qwen2.5-1.5B-Instruct
    max_prompt_tokens: 256
    max_response_tokens: 1024
    enable_thinking: false
  buffer:
    batch_size: 96
    total_epochs: 20
    explorer_input:
      taskset:
        format: {prompt_key: question, response_key: answer}
        rollout_args: {temperature: 1.0}
        default_workflow_type: math_workflow
        default_reward_fn_type: trinity_ops.benchmarks.rewards.CountdownReward
    trainer_input:
      experience_buffer:
        storage_type: queue
        replay_buffer: {enable: true, priority_fn: linear_decay, priority_fn_args: {decay: 0.1}}
  explorer:
    runner_per_model: 8
    max_timeout: 900
    rollout_model: {dtype: bfloat16, enable_prefix_caching: false, enable_chunked_prefill: false}
  synchronizer: {sync_method: nccl, sync_style: fixed, sync_interval: 10, sync_timeout: 1200}
  trainer:
    total_steps: 1000
    save_interval: 50
    grad_clip: 1.0
    max_token_len_per_gpu: 6400
    trainer_config:
      critic:
        optim: {lr: 1e-5}
        ppo_max_token_len_per_gpu: 12800  # as published; Trinity 0.6 warns and uses the policy's
        cliprange_value: 0.5

# Small enough for two cores, and easy enough that a 135M model learns in a few steps.
cpu:
  checks: []
  tasks:
    train: {generator: trinity_ops.benchmarks.countdown.easy_puzzles, arguments: {seed: 0, largest: 20}, rows: [0, 280]}
    held_out:
      test: {generator: trinity_ops.benchmarks.countdown.easy_puzzles, arguments: {seed: 0, largest: 20}, rows: [280, 380]}
  trinity:
    algorithm:
      algorithm_type: grpo
      repeat_times: 8
      kl_loss_fn: none
      # A high rate, so that a few steps show. Momentum, or a rate that stays high, swings the model to one sign.
      optimizer: {lr: 2e-5, betas: [0.0, 0.999], lr_scheduler_type: cosine, min_lr_ratio: 0.1}
    model: {max_prompt_tokens: 96, max_response_tokens: 6}
    buffer:
      batch_size: 4
      total_steps: 9
      explorer_input:
        taskset:
          # With this wording the base model tries both signs. With most others it only adds, and never learns to subtract.
          format: {system_prompt: Subtract or add., reply_prefix: "<answer> "}
          reward_fn_args: {answer_opened: true}
    # Its episodes are short, so these two save memory at little cost.
    explorer.rollout_model.extra_engine_args.kv_cache_memory_bytes: 100_000_000
    trainer: {total_steps: 9, max_token_len_per_gpu: 320}
    synchronizer.sync_interval: 1
    buffer.trainer_input.experience_buffer.replay_buffer.enable: false
