# The site file of docker-compose.yaml. docs/reference/configuration.md has the other keys.
profile: cpu
run_root: /shared/runs
store: s3://trinity-ops/nightly
training_pool: gpus
benchmarks_dir: benchmarks
