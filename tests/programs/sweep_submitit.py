"""Runs a function, an array, and a function that fails, through submitit."""

import os

import submitit

executor = submitit.AutoExecutor(folder="logs")
executor.update_parameters(timeout_min=5, gpus_per_node=1, mem_gb=1, slurm_array_parallelism=1)
one = executor.submit(lambda: (submitit.JobEnvironment().job_id, len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))))
array = executor.map_array(pow, [2, 3, 4], [2, 2, 2])
print(executor.cluster, one.result(), [(job.job_id, job.result()) for job in array])
print("ZeroDivisionError" in str(executor.submit(lambda: 1 / 0).exception()), one.get_info("force")["State"])
held = executor.submit(os.system, "sleep 600")
held.cancel()
print(os.path.exists(os.path.expanduser("~/.config/gpuport/login.json")))
print(executor.submit(lambda: os.path.exists(os.path.expanduser("~/.config/gpuport/login.json"))).result())
