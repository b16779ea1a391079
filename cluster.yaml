# An autoscaling cluster on AWS. Create its roles first (docs/clusters.md), then, in this folder:
#
#   ray up cluster.yaml
#   ray exec cluster.yaml 'cmbforge run tau --address auto --out s3://BUCKET/tau'
#   ray down cluster.yaml

cluster_name: cmbforge
auth_mode: token
max_workers: 18
idle_timeout_minutes: 5

# Ray makes a security group that admits ssh, and otherwise only the cluster's own nodes.
provider:
  type: aws
  region: us-west-2  # the bucket's
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head

available_node_types:
  head:
    resources: {CPU: 0}  # its cores are for the command itself, which evaluates there
    node_config:
      InstanceType: m7a.xlarge
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      IamInstanceProfile: {Name: cmbforge-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3}

  simulation:
    min_workers: 0
    max_workers: 16
    # Where a node type offers `simulation`, cmbforge's tasks ask for it and so start no GPU node.
    resources: {CPU: 16, simulation: 16}
    node_config:
      InstanceType: m7a.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      IamInstanceProfile: {Name: cmbforge-worker}
      BlockDeviceMappings: *disk

  training:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g6.12xlarge
      ImageId: *image
      IamInstanceProfile: {Name: cmbforge-worker}
      BlockDeviceMappings: *disk

# Named one by one, since Ray reads all that it is given, and would read .venv and runs too.
file_mounts:
  ~/cmbforge/analysis: analysis
  ~/cmbforge/platform: platform
  ~/cmbforge/simulations: simulations
  ~/cmbforge/training: training
  ~/cmbforge/src: src
  ~/cmbforge/constraints.txt: constraints.txt
  ~/cmbforge/pyproject.toml: pyproject.toml
  ~/cmbforge/LICENSE: LICENSE
  ~/cmbforge/README.md: README.md
rsync_exclude: [__pycache__, "*.egg-info"]

setup_commands:
  - test -x ~/.local/bin/uv || python3 -m pip install --quiet --user uv
  - test -d ~/cmbforge/.venv || ~/.local/bin/uv venv --python 3.14 ~/cmbforge/.venv
  - >-
    cd ~/cmbforge &&
    ~/.local/bin/uv pip install --python .venv --constraint constraints.txt --editable '.[cloud]'
  - grep -q cmbforge/.venv ~/.bashrc || echo 'export PATH="$HOME/cmbforge/.venv/bin:$PATH"' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# With usage statistics off, Ray still sends one report unless it has no address for it.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_USAGE_STATS_REPORT_URL=
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --include-dashboard=false --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
