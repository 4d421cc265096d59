from trinity_ops.config.benchmark import load_benchmark
from trinity_ops.config.documents import parse
from trinity_ops.config.options import Options
from trinity_ops.config.plan import make_plan


def countdown(**options):
    return make_plan(load_benchmark("countdown"), parse(Options, options, "the test"))
