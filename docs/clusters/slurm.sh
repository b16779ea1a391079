#!/usr/bin/env bash
# One cmbforge command on all the nodes of a Slurm job, which ends with the command's exit status.
# With cmbforge's environment active:
#
#   sbatch --nodes 4 --time 8:00:00 docs/clusters/slurm.sh run tau --out /scratch/me/tau
#
#SBATCH --job-name=cmbforge
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --ntasks-per-node=1
#SBATCH --no-kill
#SBATCH --signal=B:TERM@60
set -euo pipefail

head=$(getent ahostsv4 "$(scontrol show node "$SLURMD_NODENAME" | grep -oP 'NodeAddr=\K\S+')" |
    awk 'NR == 1 {print $1}')
port=${CMBFORGE_RAY_PORT:-6379}

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_ADDRESS=$head:$port
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=

# As job steps, which Slurm ends with the job. `ray stop` would end every Ray of yours on a node.
srun --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" \
    ray start --head --node-ip-address="$head" --port="$port" --include-dashboard=false \
    --temp-dir="/tmp/ray-$SLURM_JOB_ID" --block >&2 &
until (: <"/dev/tcp/$head/$port") 2>/dev/null; do
    kill -0 $! 2>/dev/null || { echo "Error: Ray's head did not start: see above." >&2; exit 1; }
    sleep 1
done
others=$((SLURM_JOB_NUM_NODES - 1))
if ((others)); then
    srun --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" \
        --no-kill --kill-on-bad-exit=0 --wait=0 ray start --address="$RAY_ADDRESS" --block >&2 &
fi

python - "$SLURM_JOB_NUM_NODES" "${CMBFORGE_START_SECONDS:-600}" <<'PYTHON'
import sys, time, ray

wanted, seconds = map(int, sys.argv[1:])
deadline = time.monotonic() + seconds
ray.init(logging_level="error", log_to_driver=False)
while (joined := sum(node["Alive"] for node in ray.nodes())) < wanted:
    if time.monotonic() > deadline:
        sys.exit(f"Error: Ray started on {joined} of {wanted} nodes: see their messages above.")
    time.sleep(1)
PYTHON

# In this shell's place, the command gets Slurm's signals and gives the job its status.
exec cmbforge "$@"
