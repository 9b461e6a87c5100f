"""Runs a script in Hail's own environment. Hail listens on every interface, so it gets a private network."""

import os
import subprocess


def run_in_hail(script, *args):
    """The script's output. HAIL_PYTHON names a Python that has Hail."""
    settings = {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_SUBMIT_ARGS": "--driver-memory 3g pyspark-shell"}
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*isolated, os.environ["HAIL_PYTHON"], str(script), *map(str, args)]
    return subprocess.run(command, env=os.environ | settings, check=True, stdout=subprocess.PIPE, text=True).stdout
