description: Competition maths, trained on Guru's mixture and scored on five competition sets.
schedule: "0 6 * * 6" # weekly: one epoch takes 15 hours
time_limit_hours: 36

tasks:
  train: {path: LLM360/guru-RL-92k, file: train/math__combined_54.4k.parquet}
  held_out:
    amc23: {path: math-ai/amc23, split: test}
    aime24: {path: HuggingFaceH4/aime_2024, split: train}
    aime25: {path: math-ai/aime25, split: test}
    math500: {path: HuggingFaceH4/MATH-500, split: test}
    minerva: {path: math-ai/minervamath, split: test}
  shuffle_seed: 42 # as upstream shuffles it, so that a batch mixes the file's sources
  columns:
    question: [prompt, problem]
    ground_truth: [reward_model.ground_truth, answer]

success: {verifier: math, format: boxed, metric: accuracy}

# The published training reward goes from 0.05 to 0.25.
checks:
  - {measure: critic/score/mean, steps: [-50, -1], at_least: 0.12, applies: as_written}

trinity:
  algorithm:
    algorithm_type: grpo
    repeat_times: 16
    optimizer: {lr: 1e-6, lr_warmup_steps: 80, weight_decay: 0.1}
    kl_loss_fn_args: {kl_coef: 0.0}
  model:
    model_path: Qwen/Qwen2.5-7B
    max_prompt_tokens: 4096
    max_response_tokens: 8192
  buffer:
    batch_size: 60
    total_epochs: 1
    explorer_input:
      taskset:
        format:
          prompt_key: question
          response_key: ground_truth
          system_prompt: Work through the problem inside <think> </think> tags. Then give the final answer in \boxed{}.
          reply_prefix: <think>
        rollout_args: {temperature: 1.0}
        default_workflow_type: math_boxed_workflow
        default_reward_fn_type: trinity_ops.benchmarks.rewards.BoxedAnswerReward
        reward_fn_args: {think_opened: true}
  explorer:
    runner_per_model: 8
    rollout_model: {dtype: bfloat16, enable_prefix_caching: false}
  synchronizer: {sync_method: nccl, sync_style: fixed, sync_interval: 8, sync_timeout: 2400}
  trainer: {save_interval: 40, grad_clip: 1.0, max_token_len_per_gpu: 24576}

cpu:
  checks: []
  tasks:
    train: {generator: trinity_ops.benchmarks.easy_maths.whole_equations, arguments: {seed: 0}, rows: [0, 8]}
    held_out:
      whole: {generator: trinity_ops.benchmarks.easy_maths.whole_equations, arguments: {seed: 0}, rows: [8, 32]}
      fractions: {generator: trinity_ops.benchmarks.easy_maths.fraction_equations, arguments: {seed: 0}, rows: [0, 24]}
  trinity:
    algorithm:
      repeat_times: 8
      optimizer: {lr_warmup_steps: 0}
    model: {max_prompt_tokens: 224, max_response_tokens: 12}
    buffer:
      batch_size: 4 # one epoch of 8 tasks is two steps
      explorer_input:
        taskset:
          format: {system_prompt: You do sums., reply_prefix: 'The answer is $\boxed{'}
          reward_fn_args: {box_opened: true, think_opened: false}
    algorithm.optimizer.lr: 3e-5  # so that a few steps show
    synchronizer.sync_interval: 1
