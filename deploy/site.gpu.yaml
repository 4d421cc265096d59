# The site file of docker-compose.gpu.yaml. docs/reference/configuration.md has the other keys.
profile: gpu
gpu_per_node: 8
run_root: /shared/runs
store: s3://trinity-ops/nightly
training_pool: gpus
benchmarks_dir: benchmarks
# Without this, four nightly benchmarks leave about 260 GB each night.
retention: {run_folders: 2, weights: 14}
