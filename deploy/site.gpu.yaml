# The site file of docker-compose.gpu.yaml. docs/configuration.md has the other keys.
profile: gpu
gpu_per_node: 8
run_root: /shared/runs
store: s3://trinity-ops/nightly
training_pool: gpus
benchmarks_dir: benchmarks
