"""`ray`, able to join a head on 127.0.0.1.

The only switch that keeps Ray on loopback also makes `ray start` refuse a second node. This lifts just that refusal.
"""

from types import SimpleNamespace

from ray.scripts import scripts

if __name__ == "__main__":
    scripts.ray_constants = SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
    scripts.main()
