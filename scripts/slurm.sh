#!/usr/bin/env bash
# Start a private one-node Slurm cluster on loopback, run a command against it, and stop it.
#
#   scripts/slurm.sh               a small training sweep, then an attack sweep over its checkpoints
#   scripts/slurm.sh COMMAND...    any command, such as pytest -m slow tests/cli
#
# Needs Debian's slurm-wlm and munge, and tracenorm-train on the PATH. It leaves the system's configuration alone.
set -euo pipefail
PATH=$PATH:/usr/sbin

fail() { echo "Error: $*" >&2; exit 1; }
for program in slurmctld slurmd munged; do
    command -v $program >/dev/null || fail "$program is missing; run: apt-get install slurm-wlm munge"
done
# Told not to listen on every address, Slurm listens on the one that the host name resolves to.
host=$(hostname -s)
read -r address _ < <(getent ahostsv4 "$(hostname)")
[[ $address == 127.* ]] || fail "$host resolves to $address; map it to 127.0.0.1 in /etc/hosts, to keep the cluster private."

state=$(mktemp -d)
chmod 711 "$state"
export SLURM_CONF=$state/slurm.conf
daemons=()
stop() {
    timeout 5 scancel --full --signal=KILL --partition=local 2>/dev/null || true
    for ((i = ${#daemons[@]} - 1; i >= 0; i--)); do
        kill "${daemons[i]}" 2>/dev/null && wait "${daemons[i]}" || true
    done
    rm -rf "$state"
}
trap stop EXIT
trap 'exit 143' TERM INT

port=${SLURM_PORT:-16817}
cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=$host($address)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$state/munge.socket,cred_expire=10
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/node
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=5
FirstJobId=$(($(date +%s) % 60000000))
NodeName=$host NodeAddr=$address CPUs=$(env -u OMP_NUM_THREADS nproc)
PartitionName=local Nodes=ALL Default=YES State=UP
CONF
mkdir "$state/controller" "$state/node" "$state/bin"
# submitit asks sacct for job states, which needs an accounting database; squeue knows the same of recent jobs.
cat >"$state/bin/sacct" <<'SACCT'
#!/bin/sh
echo 'JobID|State|NodeList'
squeue --noheader --array --states=all --format='%i|%T|%N'
SACCT
chmod +x "$state/bin/sacct"
PATH=$state/bin:$PATH
(umask 077 && head -c 128 /dev/urandom >"$state/munge.key")

munged --foreground --key-file="$state/munge.key" --socket="$state/munge.socket" --pid-file="$state/munge.pid" \
    --seed-file="$state/munge.seed" 2>"$state/munged.log" &
daemons+=($!)
for _ in {1..50}; do [[ -S $state/munge.socket ]] || sleep 0.1; done
for daemon in slurmctld slurmd; do
    $daemon -D >"$state/$daemon.log" 2>&1 &
    daemons+=($!)
done
for ((tries = 0; ; tries++)); do
    [[ $(timeout 2 sinfo --noheader --format=%t 2>/dev/null) == idle ]] && break
    ((tries < 20)) || { tail -n 5 "$state"/*.log >&2; fail "the cluster did not start; see the logs above."; }
    sleep 0.5
done

if (($#)); then
    "$@"
else
    top=multirun/slurm/$(date +%Y-%m-%d_%H-%M-%S)
    cluster=(-m hydra/launcher=submitit_slurm hydra.launcher.cpus_per_task=1)
    tracenorm-train "${cluster[@]}" seed=0,1 trainer.max_epochs=1 "hydra.sweep.dir=$top/train"
    tracenorm-attack "${cluster[@]}" "checkpoint=$top/train" attack=fwnucl,pgd,fgsm samples=100 \
        "hydra.sweep.dir=$top/attack"
fi
