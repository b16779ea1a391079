# A cluster of your own Linux hosts. Fill in `provider` and `auth`, then, at the top of the checkout:
#
#   RAY_UP_enable_autoscaler_v2=0 ray up docs/clusters/lab.yaml
#   ray exec docs/clusters/lab.yaml 'cmbforge run tau --address auto --out /shared/tau'
#   ray down docs/clusters/lab.yaml
#
# Without that variable, Ray leaves out one worker and does not say so.

cluster_name: cmbforge-lab
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.1
  worker_ips: [192.0.2.2]

auth:
  ssh_user: me
  ssh_private_key: ~/.ssh/cmbforge  # Ray copies it to the head, so make one for this alone

# Named one by one, since Ray reads all that it is given, and would read .venv and runs too.
file_mounts:
  ~/cmbforge-node/analysis: analysis
  ~/cmbforge-node/platform: platform
  ~/cmbforge-node/simulations: simulations
  ~/cmbforge-node/training: training
  ~/cmbforge-node/src: src
  ~/cmbforge-node/constraints.txt: constraints.txt
  ~/cmbforge-node/pyproject.toml: pyproject.toml
  ~/cmbforge-node/LICENSE: LICENSE
  ~/cmbforge-node/README.md: README.md
rsync_exclude: [__pycache__, "*.egg-info"]

setup_commands:
  # Under a lock, as hosts may share a home folder.
  - >-
    cd ~/cmbforge-node && flock install.lock sh -c "python3.14 -m venv .venv &&
    .venv/bin/pip install --quiet --constraint constraints.txt --editable '.[cloud]'"
  - >-
    grep -q cmbforge-node/.venv ~/.bashrc ||
    echo 'export PATH="$PATH:$HOME/cmbforge-node/.venv/bin"' >> ~/.bashrc

# A host may have several addresses. The third word of SSH_CONNECTION is the one given above.
# With usage statistics off, Ray still sends one report unless it has no address for it.
head_start_ray_commands:
  - >-
    source ~/cmbforge-node/.venv/bin/activate && ray stop && set -- $SSH_CONNECTION &&
    RAY_USAGE_STATS_REPORT_URL= ray start --head --node-ip-address=$3 --port=6379
    --autoscaling-config=~/ray_bootstrap_config.yaml --include-dashboard=false --disable-usage-stats
worker_start_ray_commands:
  - >-
    source ~/cmbforge-node/.venv/bin/activate && ray stop && set -- $SSH_CONNECTION &&
    ray start --address=$RAY_HEAD_IP:6379 --node-ip-address=$3
