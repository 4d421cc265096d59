description: Say a word's first letter, and then its last.
tasks:
  train: {path: words.csv, rows: [0, 4]}
  held_out:
    test: {path: words.csv, rows: [4, 8]}
trinity:
  algorithm: {algorithm_type: multi_step_grpo, repeat_times: 2}
  model: {model_path: Qwen/Qwen2.5-1.5B-Instruct, max_prompt_tokens: 128, max_response_tokens: 4}
  buffer:
    batch_size: 2
    train_batch_size: 8 # two turns an episode
    explorer_input:
      taskset:
        format: {prompt_key: word}
        default_workflow_type: spelling.SpellingWorkflow
  explorer:
    rollout_model: {enable_openai_api: true, enable_history: true}
