"""A Ray cluster of two one-core nodes on loopback, without the API server that would ask cloud addresses where it is.

The second claims a GPU that JAX cannot use. The script prints the address and the second node's process, kills that
node when it reads a line, and ends with its input.
"""

import os
import sys
from unittest import mock

os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

from ray.cluster_utils import Cluster

with mock.patch("ray._private.node.Node.start_api_server"):
    cluster = Cluster()
    cluster.add_node(num_cpus=1, include_dashboard=False)
    second = cluster.add_node(num_cpus=1, num_gpus=1, include_dashboard=False)
print(cluster.address, second.all_processes["raylet"][0].process.pid, flush=True)
for _ in sys.stdin:
    cluster.remove_node(second, allow_graceful=False)
    print("killed", flush=True)
cluster.shutdown()
