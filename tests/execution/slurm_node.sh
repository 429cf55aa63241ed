#!/usr/bin/env bash
# slurm_node.sh FOLDER COMMAND...: run a command beside a one-node Slurm that keeps its state in
# FOLDER. Network, mounts and processes are private, so the system is left as it was.
set -euo pipefail
if [[ $$ != 1 ]]; then
    exec unshare --net --mount --pid --fork --mount-proc --kill-child bash "$0" "$@"
fi
state=$1
shift
node=$(hostname -s)

ip link set lo up
ip address add 127.0.0.2/8 dev lo  # Slurm's look-ups fail with 127.0.0.1 alone
mkdir -p "$state"/{etc,saved,spool}
# The jobstep plugin drops SLURM_CONF, so the configuration must be in its usual place.
mount --bind "$state/etc" /etc/slurm
echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
# Slurm only hands a GPU out, so any device file will do for one.
echo Name=gpu File=/dev/zero >/etc/slurm/gres.conf
cat >/etc/slurm/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=$node(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
SlurmdUser=root
AuthType=auth/munge
CredType=cred/munge
AuthInfo=socket=$state/munge
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
MinJobAge=600
ReturnToService=2
DefMemPerCPU=500
KillWait=2
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
StateSaveLocation=$state/saved
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
GresTypes=gpu
NodeName=$node NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000 Gres=gpu:1
PartitionName=main Nodes=$node Default=YES State=UP
CONF

(umask 077 && head -c 128 /dev/urandom >"$state/munge.key")
munged --force --key-file "$state/munge.key" --socket "$state/munge" \
    --pid-file "$state/munge.pid" --log-file "$state/munge.log" --seed-file "$state/munge.seed"
slurmctld
slurmd
for _ in {1..60}; do
    [[ $(sinfo --noheader --format %T) == idle ]] && break
    sleep 0.5
done

# This shell is the first process of its namespace, so the daemons end with it.
"$@" &
wait $!
