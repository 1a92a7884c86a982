"""Hangs of three JAX processes: jax_jobs.py CASE [fixed]. A fixed case trains for ever."""

import itertools
import os
import subprocess
import sys
import time

case, is_broken = sys.argv[1], "fixed" not in sys.argv
ADDRESS = f"127.0.0.1:{os.environ['PORT']}"
assert os.environ["JAX_PLATFORMS"] == "cpu" and os.environ["TPU_SKIP_MDS_QUERY"]

if "INDEX" not in os.environ:
    command = [sys.executable, *sys.argv]
    children = [subprocess.Popen(command, env=os.environ | {"INDEX": index}) for index in "012"]
    sys.exit(max(child.wait() for child in children))


def ready():
    os.write(1, b"ready\n")


rank = int(os.environ["INDEX"])
if case == "never_initialises" and is_broken and rank == 2:
    ready()
    sys.exit("no input files for this host")

import jax  # noqa: E402
import numpy as np  # noqa: E402
from jax.experimental import multihost_utils  # noqa: E402
from jax.sharding import Mesh, NamedSharding, PartitionSpec  # noqa: E402

jax.config.update("jax_cpu_collectives_implementation", "gloo")
if case == "never_initialises" and is_broken:
    ready()
options = {"cluster_detection_method": "deactivate", "coordinator_bind_address": ADDRESS}
jax.distributed.initialize(ADDRESS, 3, rank, **options)  # at: never_initialises
mesh = Mesh(np.array(jax.devices()), ("data",))
total = jax.jit(lambda x: x.sum(), out_shardings=NamedSharding(mesh, PartitionSpec()))
split = NamedSharding(mesh, PartitionSpec("data"))
losses = jax.make_array_from_process_local_data(split, np.ones(4, "f"))
total(losses).block_until_ready()
multihost_utils.sync_global_devices("start")
ready()

for step in range(3) if is_broken else itertools.count():
    is_odd = is_broken and rank == 1 and step == 2
    if is_odd and case == "raises":
        raise ValueError("corrupt shard")
    if is_odd and case == "late":
        time.sleep(3600)  # at: late
    if is_odd and case == "lone_checkpoint":
        multihost_utils.sync_global_devices("saved")  # at: lone_checkpoint
    if not is_odd:
        total(losses).block_until_ready()  # at: skipped_sum
